"""Decides what pads a column whose arrays differ in length. The model must not take padding for data."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.errors import DataError
from . import ids
from .base import Facts
from .signature import SIZELESS, Signature


def is_mask(signature: Signature, place: int, facts: Facts) -> bool:
    """A column of ones, once padded with zeros, shows the model where the padding is."""
    source = signature.sources[place]
    named = "mask" in source.name.lower() and facts.low >= 0 and facts.high <= 1
    return not source.tables and (named or facts.low == facts.high == 1)


def declared(
    signature: Signature, features: Sequence[Any], place: int, facts: Mapping[int, Facts], trace: ids.Trace | None
) -> int | None:
    """Returns the value that the model has declared for padding, or any that will do beside a mask, or None."""
    padded = [i for i, source in enumerate(signature.of("feature")) if source.padding and i in facts]
    masked = (trace and trace.masked) or any(is_mask(signature, i, facts[i]) for i in padded)
    reached = ids.arrivals(features, trace.spy, place, 0) if trace and ids.is_numbers(features[place]) else []
    if trace is None or not reached:
        return 0 if masked else None
    own = trace.padding if place == padded[0] or signature.sources[place].name == "input_ids" else None
    for value in dict.fromkeys([own, *(lookup.padding for lookup in reached), 0 if masked else None]):
        if value is None:
            continue
        lookups = ids.arrivals(features, trace.spy, place, value)
        skipped = [lookup.padding is not None and bool((lookup.ids == lookup.padding).all()) for lookup in lookups]
        unused = not facts[place].low <= value <= facts[place].high
        apart = any(skipped) and all(
            s or (unused and not lookup.pools) for s, lookup in zip(skipped, lookups, strict=True)
        )
        if _within(lookups) and (masked or apart):
            return value
    return None


def _within(lookups: Sequence[ids.Lookup]) -> bool:
    return all(x.size == SIZELESS or ((x.ids >= 0) & (x.ids < x.size)).all() for x in lookups)


def undeclared(
    signature: Signature, features: Sequence[Any], place: int, facts: Facts, trace: ids.Trace | None
) -> Signature:
    """Pads with 0 to one length, which a model can learn to read, unless 0 is an id or would be pooled."""
    source = signature.sources[place]
    assert source.padding is not None
    lookups = ids.arrivals(features, trace.spy, place, 0) if trace and ids.is_numbers(features[place]) else []
    if lookups and not (facts.low > 0 and all(not lookup.pools and not lookup.ids.any() for lookup in lookups)):
        raise DataError(
            f'column "{source.name}" has arrays of differing lengths, but its table "{lookups[0].table}" could not '
            "tell padding from an id: give it a row that no id uses, as padding_idx in PyTorch or mask_zero in Keras"
        )
    return signature.with_source(place, padding=dataclasses.replace(source.padding, reserved=bool(lookups)))
