"""Settles, in a trial, which arrays are padded, with what, and how far."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.errors import DataError
from ...core.keyed.keys import NULL
from ...frameworks import padding
from ...frameworks.base import Columns, Facts, Framework
from ...frameworks.figures import Figures
from ...frameworks.ids import Trace
from ...frameworks.settings import Settings
from ...frameworks.signature import Padding, Role, Signature
from ..data.survey import Survey


def _padded(signature: Signature, role: Role) -> list[int]:
    return [place for place, source in enumerate(signature.sources) if source.padding and source.role == role]


def _with(signature: Signature, place: int, **fields: Any) -> Signature:
    how = signature.sources[place].padding
    assert how is not None
    return signature.with_source(place, padding=dataclasses.replace(how, **fields))


def _unpadded(signature: Signature, place: int, survey: Survey) -> Signature:
    return signature.with_source(place, padding=None, shape=survey.sources[place].shape)


def of_features(
    signature: Signature, columns: Columns, trace: Trace | None, survey: Survey, settings: Settings
) -> Signature:
    """Where no padding is declared and nearly all rows have one length, the others are bad rows."""
    features, given, pooled = columns[: len(signature.of("feature"))], signature, True
    raw = [place for place, source in enumerate(given.sources) if source.raw]
    for place in (place for place in _padded(given, "feature") if place not in raw):
        facts = survey.facts.get(place, Facts(0, 0, False))
        tokens = features[place].dtype.kind != "f" and settings.on_bad_rows != "skip"
        value = padding.declared(given, features, place, survey.facts, trace)
        pooled &= value is not None and trace is not None and place in trace.pooled
        if value is not None:
            signature = _with(signature, place, value=value)
        elif place in survey.usual and not tokens:
            signature = _unpadded(signature, place, survey)
        else:
            signature = padding.undeclared(signature, features, place, facts, trace)
    for place in _padded(signature, "feature"):
        signature = _with(signature, place, ignored=pooled or bool(trace and trace.masked))
    for place in raw:  # a bag takes any number of ids, even if training has always had the same
        source, bag = given.sources[place], trace is not None and place in trace.pooled
        if how := source.padding or (bag and Padding(features[place].shape[1])):
            signature = signature.with_source(place, padding=dataclasses.replace(how, value=NULL, ignored=bag))
    return signature


def of_labels(signature: Signature, survey: Survey, settings: Settings) -> Signature:
    """Only classes can be padded, since only their losses have a label to skip. Until that is known it is 0."""
    features = [signature.sources[place].padding for place in _padded(signature, "feature")]
    for place in _padded(signature, "label"):
        if signature.sources[place].whole and (features or place not in survey.usual):
            ignored = settings.decode_fn is not None or all(how and how.ignored for how in features)
            signature = _with(signature, place, ignored=ignored)
        else:
            signature = _unpadded(signature, place, survey)
    return signature


def with_ignored_label(signature: Signature, settings: Settings) -> Signature:
    """Refuses padding that would be a target."""
    targets = _padded(signature, "label")
    own_input = settings.loss_fn is not None and not signature.of("label") and signature.sources[0].padding
    if signature.ignored_label is None and (targets or (own_input and settings.step_fn is None)):
        raise DataError(
            f'column "{signature.sources[(targets or [0])[0]].name}" has arrays of differing lengths, and their '
            "padding would be a target: use a cross-entropy, which skips its ignore_index, or pad them yourself"
        )
    for place in targets:
        signature = _with(signature, place, value=signature.ignored_label)
    return signature


def paired(local: Framework, rows: Sequence[pa.Array], batch: Callable[[], Columns]) -> Signature:
    """A column follows an earlier one if their rows are mostly of one length, and the model fails otherwise."""
    signature = local.signature
    padded = _padded(signature, "feature") + _padded(signature, "label")
    lengths = {place: np.asarray(rows[place].value_lengths()) for place in padded}
    for i, place in enumerate(padded):
        leader = next((other for other in padded[:i] if (lengths[other] == lengths[place]).mean() > 0.5), None)
        is_mask = "mask" in signature.sources[place].name.lower()
        if leader is not None and (is_mask or _runs(local, batch(), place, 0) > _runs(local, batch(), place, 1)):
            theirs = signature.sources[leader].padding
            assert theirs is not None
            signature = _with(signature, place, follows=leader, longest=theirs.longest)
    return signature


def _runs(local: Framework, columns: Columns, place: int, more: int) -> bool:
    """Whether the model takes a column that is so many values longer."""
    columns = list(columns)
    columns[place] = np.ma.concatenate([columns[place], columns[place][:, :more]], 1)
    try:
        if local.signature.sources[place].role == "label":
            local.learner(columns).validate([columns], Figures())
        else:
            local.predict(columns)
    except Exception:
        return False
    return True
