"""Traces a module into files that run without its code."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..base import Input, match
from . import outputs
from .stock_tables import with_stock_tables

_TRACED_ROWS = 3  # the exporter takes 0 and 1 for constants
_MOST_INLINE_BYTES = 1_900_000_000  # a protobuf holds 2 GB


def _served(module: torch.nn.Module, inputs: Sequence[Input], columns: Sequence[str | None]) -> torch.nn.Module:
    """Wraps a module to return only the tensors that `output_col` names, so that no class of a library's is needed."""
    names = [given.name if given.keyword else f"input_{i}" for i, given in enumerate(inputs)]

    def forward(self: Any, *values: torch.Tensor, **named: torch.Tensor) -> Any:
        named |= dict(zip(names, values, strict=False))
        found = outputs.named(self.module(**named) if inputs[0].keyword else self.module(*named.values()))
        if len(columns) == 1:
            return next(iter(found.values()))
        matched = match(columns, list(found), "output_col")
        return tuple(found[name] for name, column in zip(matched, columns, strict=True) if column)

    # Exporters pair each input with its free dimensions through the signature.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    vars(forward)["__signature__"] = inspect.Signature([inspect.Parameter(name, kind) for name in ("self", *names)])
    served: torch.nn.Module = type("Served", (torch.nn.Module,), {"forward": forward})()
    served.module = with_stock_tables(module)
    return served.eval()


def _example(inputs: Sequence[Input]) -> tuple[torch.Tensor, ...]:
    return tuple(torch.zeros(_TRACED_ROWS, *given.shape, dtype=getattr(torch, given.dtype)) for given in inputs)


def export(module: torch.nn.Module, path: Path, inputs: Sequence[Input], columns: Sequence[str | None]) -> None:
    served, example, dim = _served(module, inputs, columns), _example(inputs), torch.export.Dim
    free = tuple({0: dim.DYNAMIC} | dict.fromkeys(range(1, 1 + len(i.shape) * i.varies), dim.AUTO) for i in inputs)
    named = {given.name: tensor for given, tensor in zip(inputs, example, strict=True) if given.keyword}
    program = torch.export.export(served, () if named else example, named, dynamic_shapes=free)
    if path.suffix == ".pt2":
        torch.export.save(program, path)
        return
    torch.onnx.export(
        program,
        f=path,
        input_names=[given.name for given in inputs],
        output_names=[column for column in columns if column] or ["output"],
        external_data=sum(tensor.nbytes for tensor in program.state_dict.values()) > _MOST_INLINE_BYTES,
        verbose=False,
    )


def log_to_mlflow(module: torch.nn.Module, inputs: Sequence[Input], columns: Sequence[str | None]) -> None:
    import mlflow.pytorch
    from mlflow.types import Schema, TensorSpec

    example = [tensor.numpy() for tensor in _example(inputs)]
    specs = [
        TensorSpec(values.dtype, [-1, *(-1 if i.varies else n for n in i.shape)], i.name if len(inputs) > 1 else None)
        for i, values in zip(inputs, example, strict=True)
    ]
    mlflow.pytorch.log_model(
        _served(module, inputs, columns),
        name="model",
        serialization_format="pt2",
        input_example=example[0] if len(example) == 1 else tuple(example),
        signature=mlflow.models.ModelSignature(Schema(specs)),
        pip_requirements=mlflow.pytorch.get_default_pip_requirements(),  # a traced model needs no more
    )
