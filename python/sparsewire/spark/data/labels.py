"""What a label column holds, and whether that suits the model's output."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import DataError
from ...frameworks.base import Facts, Source
from ...frameworks.meaning import Meaning
from ...frameworks.signature import Signature


@dataclass(frozen=True)
class Label(Facts):
    """What the first output is compared with: one column, or several side by side."""

    name: str
    width: int  # values in a row
    padded: bool

    def within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high


def places_for(output: str, meaning: Meaning, names: Sequence[str], widths: Sequence[int]) -> list[int]:
    """Returns the label columns of the first output: the one of its name, or all side by side, or else the first."""
    if output in names:
        return [names.index(output)]
    side_by_side = meaning.task != "multiclass" and meaning.task != "binary" and sum(widths) == meaning.width
    return list(range(len(names) if side_by_side else min(1, len(names))))


def of_output(signature: Signature, facts: Mapping[int, Facts]) -> Label | None:
    """Of labels that `decode_fn` makes, nothing is known."""
    sources = enumerate(signature.sources)
    given = [(s, facts.get(i, Facts(0, 0, True))) for i, s in sources if s.role == "label" and not s.made]
    widths = [source.padding.longest if source.padding else math.prod(source.shape or ()) for source, _ in given]
    places = places_for(signature.output, signature.meaning, [source.name for source, _ in given], widths)
    if not places:
        return None
    chosen, own = zip(*(given[place] for place in places), strict=True)
    values = min(f.low for f in own), max(f.high for f in own), all(f.whole for f in own)
    name, width = '", "'.join(source.name for source in chosen), sum(widths[place] for place in places)
    return Label(*values, name, width, any(source.padding for source in chosen))


def texts_of_output(signature: Signature) -> Source | None:
    """Returns the label column of the first output, if that holds text."""
    given = signature.of("label")
    named = [source for source in given if source.name == signature.output] or given
    return named[0] if named and named[0].classes is not None else None


def check(meaning: Meaning, label: Label, ignored: int | None, *, task_loss: bool) -> None:
    """Refuses labels that the user's `task` cannot have. Most losses would train on them without complaint."""
    if ignored is not None and ignored in (label.low, label.high) and not 0 <= ignored < meaning.width:
        label = dataclasses.replace(label, **{"low" if ignored < 0 else "high": 0.0})  # type: ignore[arg-type]
    if label.padded:
        raise DataError(
            f'column "{label.name}" has arrays of differing lengths, which task="{meaning.task}" cannot take'
        )
    classes = meaning.listed or (meaning.task == "multiclass" and label.width == 1)
    if classes and not (label.whole and label.within(0, meaning.width - 1)):
        wrong = "a fraction" if not label.whole else f"the label {label.low if label.low < 0 else label.high:g}"
        raise DataError(
            f'column "{label.name}": a row has {wrong}, '
            f"but the model's {meaning.width} outputs stand for the classes 0 to {meaning.width - 1}"
        )
    if not classes and meaning.task != "regression" and not label.within(0, 1):
        wrong = f"{label.low if label.low < 0 else label.high:g}"
        raise DataError(f'column "{label.name}": a row has the label {wrong}, but task="{meaning.task}" needs 0 to 1')
    two_classes = meaning.task == "binary" and label.width == 1
    if task_loss and not (classes or two_classes) and label.width != meaning.width:
        raise DataError(f'column "{label.name}" has {label.width} values a row, but the model gives {meaning.width}')


def check_texts(meaning: Meaning, name: str, texts: Sequence[str]) -> None:
    room = 2 if meaning.width == 1 and not meaning.listed else meaning.width
    if 0 < room < len(texts):
        raise DataError(
            f'column "{name}" has {len(texts)} different texts, such as {", ".join(map(repr, texts[:5]))}, '
            f"but the model's output stands for {room} classes. If they are numbers, cast the column to double"
        )


def multi_hot(rows: Sequence[Sequence[float]], width: int) -> NDArray[Any]:
    """Turns lists of labels' numbers into a 0 or a 1 for each label."""
    marks = np.zeros((len(rows), width), np.float32)
    for marked, row in zip(marks, rows, strict=True):
        marked[np.asarray(row, np.intp)] = 1
    return marks
