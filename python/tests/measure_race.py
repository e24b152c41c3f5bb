"""Races `fit(df)` against Spark's TorchDistributor with DDP, from Parquet to a model on the driver.

    python python/tests/measure_race.py

Two executors and the driver are network namespaces, on links of 1 Gbit/s. The model is a perceptron of 20M weights, and
the rows are Debian's dataset-fashion-mnist. Each method is a Spark application of its own, with the same batches,
optimizer and schedule. The clock runs from when its executors are up.
"""

import argparse
import gzip
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import nn

IMAGES = Path("/usr/share/datasets/fashion-mnist")
WORKERS = 2


def make_model():
    return nn.Sequential(nn.Linear(784, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 10))


def decode(images):
    return torch.from_numpy(np.frombuffer(b"".join(images), np.uint8).reshape(-1, 784) / np.float32(128) - 0.5)


def read(part):
    images, labels = (
        gzip.decompress((IMAGES / f"{part}-{n}-ubyte.gz").read_bytes()) for n in ("images-idx3", "labels-idx1")
    )
    return [images[at : at + 784] for at in range(16, len(images), 784)], list(labels[8:])


def with_ddp(folder, options, fp16):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    torch.distributed.init_process_group("gloo")
    rows = pq.read_table(f"{folder}/{(rank := torch.distributed.get_rank())}.parquet")
    x, y = decode(rows["image"].to_pylist()), torch.tensor(rows["label"].to_pylist())
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(make_model(), gradient_as_bucket_view=True)
    if fp16:
        model.register_comm_hook(None, fp16_compress_hook)
    optimizer = torch.optim.AdamW(model.parameters(), options.rate, fused=True)
    batches = torch.randperm(len(y)).split(options.batch_size)
    for step, batch in enumerate(batches):
        done = step / len(batches)
        optimizer.param_groups[0]["lr"] = options.rate * min(done / 0.05, (1 - done) / 0.95)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    torch.distributed.destroy_process_group()
    return None if rank else model.module


def train(spark, method, folder, options):
    if method != "sparsewire":
        from pyspark.ml.torch.distributor import TorchDistributor

        return TorchDistributor(WORKERS, local_mode=False, use_gpu=False).run(
            with_ddp, folder, options, "fp16" in method
        )
    import sparsewire as sw

    model = {"model_fn": make_model, "decode_fn": decode, "features_col": "image", "task": "multiclass"}
    schedule = {
        "learning_rate": options.rate,
        "lr_schedule": "linear",
        "warmup": 0.05,
        "batch_size": options.batch_size,
    }
    fused = {"optimizer_fn": lambda weights: torch.optim.AdamW(weights, fused=True), "verbose": False}
    return sw.TorchEstimator(num_workers=WORKERS, **model, **schedule, **fused).fit(spark.read.parquet(folder)).module


def drive(options):
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.config("spark.scheduler.minRegisteredResourcesRatio", 1).getOrCreate()
    began = time.perf_counter()
    model = train(spark, options.methods[0], options.folder, options)
    seconds, (images, labels) = time.perf_counter() - began, read("t10k")
    with torch.no_grad():
        loss = nn.functional.cross_entropy(model(decode(images)), torch.tensor(labels))
    print(f"{options.methods[0]}: {seconds:.0f} s, held-out loss {loss:.4f}", flush=True)


def host(options, folder):
    from network import ending_children, start, start_spark, wire

    images, labels = read("train")
    (rows := folder / "rows").mkdir()
    for rank in range(WORKERS):
        part = slice(rank, options.rows, WORKERS)
        pq.write_table(pa.table({"image": images[part], "label": labels[part]}), rows / f"{rank}.parquet")
    flags = [f"--conf=spark.{s}" for s in ("ui.enabled=false", "log.level=ERROR", f"cores.max={WORKERS}")]
    with ending_children():
        wire("1gbit")
        master = start_spark(folder)
        for method in options.methods:
            job = [__file__, *sys.argv[1:], "--methods", method, "--folder", rows]
            if start("driver", "spark-submit", "--master", master, *flags, *job).wait(3600):
                sys.exit(f"{method} has failed")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--methods", nargs="+", choices=(all := ["sparsewire", "ddp", "ddp-fp16"]), default=all)
    parser.add_argument("--rows", type=int, default=32_768, help="that the one epoch has")
    parser.add_argument("--batch-size", type=int, default=64, help="of each worker")
    parser.add_argument("--rate", type=float, default=0.001)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.folder:
        drive(options)
    elif os.environ.get("RACE_IS_ISOLATED"):
        with tempfile.TemporaryDirectory() as folder:
            host(options, Path(folder))
    else:
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin"
        environment = os.environ | {"RACE_IS_ISOLATED": "1", "PATH": path, "PYSPARK_PYTHON": sys.executable}
        os.execvpe(
            "unshare", ["unshare", "--map-root-user", "--net", "--mount", sys.executable, *sys.argv], environment
        )


if __name__ == "__main__":
    main()
