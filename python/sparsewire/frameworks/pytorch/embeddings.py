"""Embedding layers without a size, which take raw ids."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import handle_torch_function, has_torch_function_unary

from ...core.keyed import keys as keying
from ...core.keyed.keys import NULL, WIDEST, Spec
from ...core.keyed.table import KeyedTable
from ...core.keyed.table_file import TableFile
from .devices import send
from .row_optimizer import RowOptimizer

ROWS = "rows"  # the key of a layer's file of rows, in a state dict
_with_rows = contextvars.ContextVar("with_rows", default=True)


@contextlib.contextmanager
def without_rows() -> Iterator[None]:
    """Leaves the layers' rows out of the state dicts that the block makes and loads."""
    token = _with_rows.set(False)
    try:
        yield
    finally:
        _with_rows.reset(token)


def layers_of(module: torch.nn.Module) -> dict[str, KeyedLayer]:
    return {name.replace("_orig_mod.", ""): m for name, m in module.named_modules() if isinstance(m, KeyedLayer)}


def tables_of(module: torch.nn.Module) -> dict[str, KeyedTable]:
    return {name: layer.table for name, layer in layers_of(module).items()}


def raw_ids(ids: torch.Tensor, layer: KeyedLayer) -> torch.Tensor:
    """Shows a layer's ids to any TorchFunctionMode, as PyTorch's own functions do."""
    found: torch.Tensor = handle_torch_function(raw_ids, (ids,), ids, layer) if has_torch_function_unary(ids) else ids
    return found


class _Rows(torch.autograd.Function):
    """Fills in `unknown` where `lacking` is 1, and hands the gradient to `learn`."""

    @staticmethod
    def forward(ctx: Any, unknown: torch.Tensor, rows: torch.Tensor, lacking: torch.Tensor, learn: Any) -> torch.Tensor:
        ctx.lacking, ctx.learn = lacking, learn
        return torch.where(lacking[:, None] > 0, unknown, rows)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        if ctx.learn:
            ctx.learn(gradients[0].detach())
        return gradients[0].T @ ctx.lacking, None, None, None


class KeyedLayer(torch.nn.Module):
    """What `Embedding` and `EmbeddingBag` share."""

    #: Stands for no id in a tensor of ids.
    NULL = NULL

    def __init__(
        self,
        dim: int,
        *,
        learning_rate: float = 0.5,
        weight_decay: float = 0.0,
        init_std: float = 0.05,
        min_count: int = 1,
        forget_after: int | None = None,
    ) -> None:
        super().__init__()
        counts = {"dim": (dim, WIDEST), "min_count": (min_count, 1 << 31)}
        for name, (count, most) in (
            counts | ({} if forget_after is None else {"forget_after": (forget_after, 255)})
        ).items():
            if not isinstance(count, (int, np.integer)) or not 1 <= count <= most:
                raise ValueError(f"{name} must be a whole number from 1 to {most}, got {count!r}")
        for name, number in {
            "learning_rate": learning_rate,
            "weight_decay": weight_decay,
            "init_std": init_std,
        }.items():
            if not isinstance(number, (int, float, np.floating)) or not 0 <= number <= 1e3:
                raise ValueError(f"{name} must be a number from 0 to 1000, got {number!r}")
        self.embedding_dim, self.learning_rate, self.weight_decay = int(dim), learning_rate, weight_decay
        #: The vector of every id that has no row. Only ids below `min_count` train it.
        self.unknown = torch.nn.Parameter(torch.zeros(dim))
        seed, bound = int(torch.randint(1 << 31, (), device="cpu")), math.sqrt(3) * init_std
        self.table = KeyedTable(Spec(int(dim), seed, float(bound), int(min_count), int(forget_after or 0)))
        self._optimizer = RowOptimizer()

    def extra_repr(self) -> str:
        return str(self.embedding_dim)

    @staticmethod
    def keys(ids: Any) -> torch.Tensor:
        """Returns the int64 tensor that stands for some ids, as `decode_fn` may return and an export takes."""
        keying.age_names(between_steps=False)
        return torch.from_numpy(keying.of(ids, remember=True))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _look_up(self, ids: Any) -> tuple[torch.Tensor, torch.Tensor, int | None]:
        """Returns a matrix, the row in it for each id, and the row for no id if there is one."""
        learns = self.training and torch.is_grad_enabled() and self.unknown.requires_grad
        if isinstance(ids, torch.Tensor):
            ids = raw_ids(ids, self)
            if ids.is_floating_point():
                raise TypeError(f"ids must be integers or strings, got a tensor of {ids.dtype}")
            ids = ids.numpy(force=True) if not ids.is_nested else [part.numpy(force=True) for part in ids.unbind()]
        given = keying.of(ids, remember=learns)
        keys, places, uses = np.unique(given.ravel(), return_inverse=True, return_counts=True)
        first = int(len(keys) > 0 and keys[0] == NULL)
        keys, uses = keys[first:], uses[first:]
        found, rows = self.table.read_to_train(keys, uses) if learns else self.table.read(keys)
        lacking = ~found
        if first or not len(keys):
            rows, lacking = np.vstack([np.zeros((1, self.embedding_dim), np.float32), rows]), np.append(False, lacking)
        unknown, learn = self.unknown, self._optimizer.expect(self, keys, uses) if learns else None
        matrix = _Rows.apply(unknown, *(send(x, unknown.device, unknown.dtype) for x in (rows, lacking)), learn)
        return matrix, send(places.reshape(given.shape), unknown.device), 0 if first else None

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if _with_rows.get():
            destination[prefix + ROWS] = torch.from_numpy(np.memmap(self.table.file().path, np.uint8, "c"))

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: Any, *rest: Any
    ) -> None:
        if (rows := state.pop(prefix + ROWS, None)) is not None:
            self.table.load(TableFile.from_bytes(rows.numpy(force=True)), prefix[:-1])
        elif _with_rows.get():
            missing.append(prefix + ROWS)
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)


class Embedding(KeyedLayer):
    """Gives each id a vector of `dim` numbers. An id is any 64-bit integer or string, and None gives zeros.

    ::

        users = Embedding(32)
        users(torch.tensor([7, -3, 10**18])), users(["ann", None])

    A row is made when its id is first trained on, from the layer's seed and the id. Any other id gets `unknown`. In a
    job the rows live on the shards.

    The rows take a step of row-wise Adagrad at `learning_rate` whenever the optimizer that holds the layer's
    parameter does, and follow its schedule. An id gets a row once it has been seen `min_count` times. A row is dropped
    once `forget_after` jobs in a row have started from it and not trained it.
    """

    def forward(self, ids: Any) -> torch.Tensor:
        matrix, places, _ = self._look_up(ids)
        return F.embedding(places, matrix)


class EmbeddingBag(KeyedLayer):
    """Gives each list of ids the "mean", "sum" or "max" of their vectors, which are as those of an `Embedding`.

    It takes lists of any lengths, a matrix with `NULL` in its gaps, or flat ids with `offsets`. Nulls do not count,
    and an empty list gives zeros.
    """

    def __init__(self, dim: int, mode: str = "mean", **settings: Any) -> None:
        if mode not in ("mean", "sum", "max"):
            raise ValueError(f'mode must be "mean", "sum" or "max", got {mode!r}')
        super().__init__(dim, **settings)
        self.mode = mode

    def extra_repr(self) -> str:
        return f"{self.embedding_dim}, mode={self.mode!r}"

    def forward(
        self, ids: Any, offsets: torch.Tensor | None = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        matrix, places, null = self._look_up(ids)
        if offsets is None:
            places = places[:, None] if places.ndim == 1 else places  # a column of single ids
            if not places.numel():
                return torch.zeros_like(self.unknown).expand(len(places), -1)
        return F.embedding_bag(
            places, matrix, offsets, mode=self.mode, per_sample_weights=per_sample_weights, padding_idx=null
        )
