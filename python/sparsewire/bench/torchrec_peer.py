"""TorchRec as a peer on the CPU: a table on one of the workers, and DDP for the rest."""

from __future__ import annotations

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .clicks import Clicks
from .data import WorkloadError

#: That of the rows, under row-wise Adagrad.
_ROW_RATE = 0.1


class _Lookups(nn.Module):
    """Takes the place of an Embedding that gets a user and an item in each row."""

    def __init__(self, weight: torch.Tensor, rate: float) -> None:
        super().__init__()
        try:
            import torchrec
            from fbgemm_gpu.split_embedding_configs import EmbOptimType
            from torchrec.distributed import planner
            from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
        except ImportError as error:
            raise WorkloadError(f"torchrec needs a Python of its own, which docs/bench.md sets up: {error}") from None
        self._jagged, self._features = torchrec.KeyedJaggedTensor, ["user", "item"]
        bound = 3**0.5 * float(weight.detach().std())
        config = torchrec.EmbeddingBagConfig(
            len(weight),
            weight.shape[1],
            "table",
            feature_names=self._features,
            weight_init_min=-bound,
            weight_init_max=bound,
        )
        tables = torchrec.EmbeddingBagCollection([config], device=torch.device("meta"))
        fused = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "learning_rate": rate, "eps": 1e-12}
        sharders = [EmbeddingBagCollectionSharder(fused_params=fused)]
        only = {"table": planner.ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])}
        chooser = planner.EmbeddingShardingPlanner(planner.Topology(dist.get_world_size(), "cpu"), constraints=only)
        self.sharded = torchrec.distributed.DistributedModelParallel(
            tables,
            device=torch.device("cpu"),
            plan=chooser.collective_plan(tables, sharders, dist.group.WORLD),
            sharders=sharders,
        )

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        lengths = torch.ones(ids.numel(), dtype=torch.int32)
        found = self.sharded(self._jagged(self._features, ids.T.flatten().int(), lengths=lengths, stride=len(ids)))
        vectors: torch.Tensor = found.values().unflatten(1, (2, -1))
        return vectors


class TorchRec(nn.Module):
    """Trains the head of `module` in place, and a copy of its table."""

    def __init__(self, module: nn.Module, rate: float) -> None:
        super().__init__()
        if not isinstance(module, Clicks) or not isinstance(module.table, nn.Embedding):
            raise WorkloadError("torchrec runs only with --workload clicks")
        self._own, self.model = module.table, Clicks()
        self.model.table = self._lookups = _Lookups(self._own.weight, rate * _ROW_RATE)
        self.model.head = DistributedDataParallel(module.head)  # type: ignore[assignment]
        #: The optimizer that is fused with the lookups, for the schedule.
        self.rates = [(group, rate * _ROW_RATE) for group in self._lookups.sharded.fused_optimizer.param_groups]

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        self._lookups.sharded.fused_optimizer.step()  # which only passes on the rate
        logits: torch.Tensor = self.model(ids)
        return logits

    @torch.no_grad()
    def gather(self) -> None:
        """Gives `module` the trained rows. All workers must call it."""
        self._own.weight.copy_(self._lookups(torch.arange(len(self._own.weight))[:, None].expand(-1, 2))[:, 0])
