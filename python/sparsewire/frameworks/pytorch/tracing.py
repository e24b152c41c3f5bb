"""Finds which feature columns a module takes as ids, and how it treats their padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ...core.errors import DataError
from .. import ids
from ..base import parameters
from ..seeding import seeded
from ..signature import SIZELESS, Signature
from .adapter import uncompiled
from .collate import Collator
from .lookups import only_pooled, output_beside_tables
from .pretrained import forward_of

MakeCollator = Callable[[Signature], Collator]


def _as_ids(signature: Signature, columns: set[int]) -> Signature:
    for place in range(len(signature.of("feature"))):
        signature = signature.with_source(place, whole=place in columns)
    return signature


def with_types(signature: Signature, features: Sequence[Any], collator: MakeCollator) -> Signature:
    """Integer columns are ids, if the module runs so. Otherwise ids are the columns that reach a table."""

    def spy(columns: set[int]) -> ids.Spy:
        return collator(_as_ids(signature, columns)).spy

    def runs_with(columns: set[int]) -> bool:
        lookups, ran = spy(columns)([feature[:2] for feature in features])
        return ran and not any(lookup.floating for lookup in lookups)

    def reaching(columns: set[int]) -> set[int]:
        uses = [use for use in ids.trace(features, spy(columns)) if use.lookup.floating or use.column in integers]
        places = {use.column: [u.places for u in uses if u.column == use.column] for use in uses}
        single = [i for i, f in enumerate(features) if ids.is_numbers(f) and (f.ndim == 1 or np.ma.isMA(f))]
        computed = {i for i in single if any(a.floating for a in ids.arrivals(features, spy(columns), i, 0))}
        return computed | {column for column, each in places.items() if np.any(each, axis=0).all()}

    integers = {i for i, f in enumerate(features) if isinstance(f, np.ndarray) and f.dtype.kind in "iu"}
    found: set[int] = set()
    if runs_with(integers):
        return _as_ids(signature, integers)
    while not (more := reaching(found)) <= found:  # a wrong type may stop the module before its later tables
        found |= more
    for columns in found, found | integers:
        if runs_with(columns):
            return _as_ids(signature, columns)
    if mixed := [use.column for use in ids.trace(features, spy(found | integers)) if use.lookup.floating]:
        raise DataError(
            f'column "{signature.sources[mixed[0]].name}" shares a tensor with numbers, so its ids reach the Embedding '
            "as floats: call .long() on them in forward, or give forward an argument for each column"
        )
    return _as_ids(signature, found | integers)


def with_raw_ids(signature: Signature, module: Any, features: Sequence[Any], collate: Collator) -> Signature:
    """A column stays raw if all its values go to layers for raw ids, and nowhere else."""

    def output(place: int, value: int) -> list[Any]:
        columns = [np.full(f.shape, value) if i == place else ids.filled(f) for i, f in enumerate(features)]
        with seeded(0):
            return output_beside_tables(uncompiled(module), *collate.arguments(columns, torch.device("cpu")))

    for place, source in enumerate(signature.of("feature")):
        if not source.raw:
            continue
        reached = {p for table in source.tables for p in table.places or ()}
        whole = any(table.places is None for table in source.tables) or len(reached) == features[place][0].size
        sizeless = all(lookup.size == SIZELESS for lookup in ids.arrivals(features, collate.spy, place, 0))
        raw = whole and sizeless and output(place, 1) == output(place, 12_345)
        if source.text and not raw:
            raise DataError(
                f'column "{source.name}" holds text, so it must go to sw.Embedding or sw.EmbeddingBag as it is, and '
                "nowhere else: convert it, or set decode_fn"
            )
        signature = signature.with_source(place, raw=raw)
    return signature


def refuse_narrow_ids(signature: Signature, features: Sequence[Any], collate: Collator) -> None:
    sources = signature.of("feature")
    for place, source in enumerate(sources if collate.dtype.itemsize < 4 else ()):
        as_id = source.whole if collate.separate else all(other.whole for other in sources)
        if not as_id and ids.is_numbers(features[place]) and ids.arrivals(features, collate.spy, place, 0):
            raise DataError(
                f'column "{source.name}" reaches its table through {collate.dtype}, which would round its ids: '
                "give it an argument of its own, and an integer type"
            )


def takes_mask(module: torch.nn.Module) -> bool:
    return "attention_mask" in parameters(forward_of(uncompiled(module)))


def trace(module: torch.nn.Module, signature: Signature, features: Sequence[Any], collate: Collator) -> ids.Trace:
    module, names = uncompiled(module), [source.name for source in signature.of("feature")]
    masked = signature.adds_mask or (takes_mask(module) and "attention_mask" in names)
    inputs, named = collate.arguments(list(map(ids.filled, features)), torch.device("cpu"))
    tensors = (*inputs, *named.values())
    lists = [
        np.ma.isMA(f) or (source.raw and f.ndim == 2) for f, source in zip(features, signature.sources, strict=False)
    ]
    padded = np.flatnonzero(lists).tolist() if collate.separate else []
    pooled = frozenset(i for i in padded if only_pooled(module, inputs, named, tensors[i]))
    return ids.Trace(collate.spy, masked, getattr(getattr(module, "config", None), "pad_token_id", None), pooled)
