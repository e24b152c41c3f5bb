"""Describes TensorFlow's graph, so that a sigmoid is found whether it is an activation or a call."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from .. import forms
from ..meaning import Form

_KINDS: dict[forms.Kind, tuple[str, ...]] = {
    "constant": ("Const", "Placeholder", "Shape", "Size", "ZerosLike", "OnesLike"),
    "weights": ("ReadVariableOp",),
    "opaque": ("PartitionedCall", "StatefulPartitionedCall", "While", "StatelessWhile", "If", "StatelessIf"),
    "probabilities": ("Sigmoid", "Softmax"),
    "logarithms": ("LogSoftmax",),
    "logits": ("ResourceGather",),
    "layer": ("MatMul", "BatchMatMulV2", "Einsum", "Conv2D", "Conv3D", "Conv2DBackpropInput", "DepthwiseConv2dNative"),
    "joins": ("ConcatV2", "Pack"),
    "keeps": (
        *("Identity", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Cast", "Transpose", "EnsureShape"),
        *("Mean", "Max", "Min", "GatherV2", "AvgPool", "MaxPool", "Unpack", "Split", "SplitV"),
    ),
    "exp": ("Exp",),
    "log": ("Log",),
    "clips": ("Minimum", "Maximum"),
    "tanh": ("Tanh",),
    "bounds": ("Erf", "Atan", "Sin", "Cos", "Relu6", "Reciprocal", "Softplus", "Softsign", "Expm1"),
    "add": ("AddV2", "Add", "AddN"),
    "multiply": ("Mul",),
    "divide": ("RealDiv", "DivNoNan"),
}
_BY_TYPE = {name: kind for kind, names in _KINDS.items() for name in names}


def form(output: Any) -> Form | None:
    """`output` is a tensor of a graph that is being traced."""
    return forms.form(output.op, _describe)


def _describe(operation: Any) -> forms.Operation:
    if "LogSigmoid" in operation.name:
        return forms.Operation("logarithms")
    kind, factor = _BY_TYPE.get(operation.type, "other"), None
    if kind in ("multiply", "divide"):
        constants = [tf.get_static_value(given) for given in operation.inputs[kind == "divide" :]]
        factor = next((float(np.ravel(c)[0]) for c in constants if c is not None and np.size(c) == 1), None)
    return forms.Operation(kind, [given.op for given in operation.inputs], factor)
