"""Two towers on raw ids, retrained nightly: spark-submit towers.py RATINGS.parquet TODAY [YESTERDAY]"""

import sys

import torch
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import sparsewire as sw

ratings, today, *yesterday = sys.argv[1:]  # rows of userId, movieId and rating, as in MovieLens; and two folders


class Towers(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users, self.movies = (sw.Embedding(32, learning_rate=0.2, weight_decay=1, min_count=3) for _ in range(2))
        self.mean = torch.nn.Parameter(torch.tensor(3.5))

    def forward(self, user: torch.Tensor, movie: torch.Tensor) -> torch.Tensor:
        taste, traits = self.users(user), self.movies(movie)
        score: torch.Tensor = (taste * traits).sum(1) + taste[:, 0] + traits[:, 1]  # the last two are biases
        return self.mean + score


net = sw.TorchEstimator(model_fn=Towers, task="regression", features_col=["userId", "movieId"], label_col="rating")
net.setParams(batch_size=256, epochs=1 if yesterday else 30, init_from=f"{yesterday[0]}/model" if yesterday else None)
fitted = net.fit(SparkSession.builder.getOrCreate().read.parquet(ratings))
fitted.save(f"{today}/model")

# With 1 added where a movie has its bias, the inner product ranks a user's movies as the model does.
users = fitted.table("users").withColumn("vector", F.transform("vector", lambda x, i: x + (i == 1).cast("float")))
users.write.parquet(f"{today}/users")
fitted.table("movies").write.parquet(f"{today}/movies")
sw.top_k(users, fitted.table("movies"), 10).write.parquet(f"{today}/recommended")
