"""What a model takes and gives. The driver settles it once, and it is saved with the fitted stage.

Workers, validation, `transform` and export read it, and infer nothing.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .meaning import Form, Meaning

Role = Literal["feature", "label", "weight", "validation"]
#: The size of a table of raw ids.
SIZELESS = 1 << 62


@dataclass(frozen=True)
class Padding:
    """How a column's arrays, which differ in length, are made into a batch."""

    longest: int  # of the rows that were trained on
    inner: Sequence[int] = ()  # the shape of an element
    #: The model's output cannot depend on it, so a batch is padded only to its own longest row.
    ignored: bool = False
    value: int = 0
    #: The model can tell padding from an id only as long as no row holds `value`.
    reserved: bool = False
    #: The place of a column whose rows must be as long as this one's.
    follows: int | None = None


@dataclass(frozen=True)
class Table:
    """An embedding table at which some of a column's values arrive unchanged."""

    name: str  # of its tensor
    size: int
    places: Sequence[int] | None = None  # in a row; None is all
    exact: bool = True  # its ids do not pass through float32


@dataclass(frozen=True)
class Source:
    """One column."""

    name: str  # as the DataFrame spells it
    role: Role
    decoded: bool = False  # reaches a batch as Python values, so it may be of any type and shape
    vector: bool = False  # a Spark ML vector, as Spark stores it
    padding: Padding | None = None
    classes: Sequence[str] | None = None  # the text of each class, for a label that is text
    shape: Sequence[int] | None = None  # of a row, if all must have the same
    #: A feature that the model gets as int64, or a label that holds whole numbers alone.
    whole: bool = False
    tables: Sequence[Table] = ()
    #: The shape in which a loss of the user's gets a row's label, if that has other axes of length 1 than the column.
    given_as: Sequence[int] | None = None
    #: A label that `decode_fn` makes from the column's values, as it does token ids from a text.
    made: bool = False
    #: A feature that holds strings.
    text: bool = False
    #: A feature that holds only raw ids, and so may hold nulls. A batch has their keys.
    raw: bool = False


@dataclass(frozen=True)
class Input:
    """One of a model's inputs, as an exporter must trace it."""

    name: str
    shape: list[int]  # of a row
    dtype: str
    keyword: bool = False  # passed by its name
    varies: bool = False  # it was decoded or padded, so other batches may have other shapes


@dataclass(frozen=True)
class Returned:
    """A column of what `predict_fn` returns."""

    name: str  # "" if it returns no dict
    kind: str  # of a single value, as Spark's SQL names it
    depth: int  # of the arrays around those


@dataclass(frozen=True)
class Signature:
    #: The features come first.
    sources: Sequence[Source]
    #: That the model is built with, wherever it runs.
    seed: int = 0
    #: In which `decode_fn` sees times. None is the session's.
    time_zone: str | None = None
    #: The first output, and its name. The width is 0 if only the user's own step can call the model.
    meaning: Meaning = dataclasses.field(default_factory=Meaning)
    output: str = ""
    #: The form of that output in training mode.
    training_form: Form | None = None
    inputs: Sequence[Input] = ()
    #: The model gets an `attention_mask` for its padded ids, though no column holds one.
    adds_mask: bool = False
    #: The label that the loss skips.
    ignored_label: int | None = None
    #: `decode_fn` gives every row the same shape, so it pads none.
    decodes_alike: bool = False
    #: Two reasons why a row has no one output, so that `transform` is refused.
    decodes_at_random: bool = False
    mixes_rows: bool = False
    #: False if nothing is known of which features are ids and what pads them.
    settled: bool = True
    #: Empty until `predict_fn` has been tried.
    returned: Sequence[Returned] = ()

    def of(self, role: Role) -> list[Source]:
        return [source for source in self.sources if source.role == role]

    def changed(self, **fields: Any) -> Signature:
        return dataclasses.replace(self, **fields)

    def with_source(self, place: int, **fields: Any) -> Signature:
        source = dataclasses.replace(self.sources[place], **fields)
        return self.changed(sources=[*self.sources[:place], source, *self.sources[place + 1 :]])

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Signature:
        """Undoes `dataclasses.asdict`."""

        def source(given: Mapping[str, Any]) -> Source:
            padding, tables = given["padding"], [Table(**table) for table in given["tables"]]
            return Source(**{**given, "padding": padding and Padding(**padding), "tables": tables})

        parts = {
            "sources": list(map(source, saved["sources"])),
            "meaning": Meaning(**saved["meaning"]),
            "inputs": [Input(**given) for given in saved["inputs"]],
            "returned": [Returned(**given) for given in saved.get("returned", ())],
        }
        return cls(**{**saved, **parts})
