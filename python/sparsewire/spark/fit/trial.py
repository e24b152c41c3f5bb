"""Settles a model's signature by running a throwaway copy of it on a few rows.

What the user has declared comes first. The rest is inferred only where it can be proved. What stays unknown is
refused if it matters to training, and otherwise leaves `transform` without the columns that would depend on it.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.errors import DataError
from ...frameworks import decoding
from ...frameworks.base import Columns, Evidence, Framework, match
from ...frameworks.meaning import CLASSIFYING, Form, Meaning, form_of_values
from ...frameworks.seeding import seeded
from ...frameworks.settings import Settings
from ...frameworks.signature import Signature
from ..data import intake, labels
from ..data.survey import Survey
from . import lengths, metrics

_JOLTS = 8
_CHECKED_ROWS = 32


class NoGoodRows(Exception):
    """The sample has none. Its argument is the error that the first would raise."""


class Trial:
    """Unless it is `patient`, every error of the user's code is raised, since that code may need to be in a task."""

    def __init__(self, local: Framework, settings: Settings, survey: Survey, *, patient: bool) -> None:
        self._local, self._settings, self._survey, self._patient = local, settings, survey, patient
        self._size = max(3, min(5, settings.batch_size))
        self._rows: list[pa.Array] = []
        self._flat = False  # the first output is one list of scores for each row

    @property
    def _signature(self) -> Signature:
        return self._local.signature

    def _change(self, **fields: Any) -> None:
        self._local.follow(self._signature.changed(**fields))

    def _mean(self, **fields: Any) -> None:
        self._change(meaning=dataclasses.replace(self._signature.meaning, **fields))

    def batch(self, rows: Sequence[int] | None = None) -> Columns:
        """Rows repeat if there are too few."""
        places = np.asarray(range(self._size) if rows is None else rows) % len(self._rows[0])
        return intake.with_marks(self._signature, intake.batch_of(self._signature, self._rows, places))

    def _output(self, columns: Columns) -> Any:
        with seeded(0):
            return next(iter(self._local.predict(columns).values())).reshape(len(columns[0]), -1)

    def run(self, sample: Sequence[pa.Array], compare: Callable[[Trial], None] = lambda _: None) -> Signature:
        """`compare` is called while the copy is still as it was built."""
        scores = self._settings.task or not self._settings.unfitted  # or else no column depends on the output's form
        with seeded(0), self._local.trying():
            self._take(sample)
            if self._settings.decode_fn is None:
                trace = self._local.trace(self.batch()[: len(self._signature.of("feature"))])
                self._local.follow(
                    lengths.of_features(self._signature, self.batch(), trace, self._survey, self._settings)
                )
            self._local.follow(lengths.of_labels(self._signature, self._survey, self._settings))
            self._take(sample)
            if self._look_at_output():
                compare(self)
                self._look_at_rows()
                if scores:
                    self._read_forms()
            if not self._settings.unfitted:
                self._check_texts()
                self._try_loss()
            self._local.follow(lengths.paired(self._local, self._rows, self.batch))
            if scores:
                self._settle_forms()
        return self._signature

    def _take(self, sample: Sequence[pa.Array]) -> None:
        """Keeps the good rows, and completes the shapes from them."""
        signature, decode_fn = self._signature, self._local.decoder()
        lenient = intake.Intake(signature, signature.sources, skip=True)
        rows, good = lenient(sample)
        if not len(good):
            try:
                intake.Intake(signature, signature.sources, skip=False)(sample)
            except DataError as error:
                raise NoGoodRows(error) from None
        if decode_fn is not None and self._settings.on_bad_rows == "skip":
            decode_fn, features = intake.to_decode(signature, decode_fn, rows)
            if not (readable := intake.decodable(decode_fn, features, _CHECKED_ROWS)).any():
                decoding.decode(decode_fn, [array.to_pylist() for array in features])  # which says why
            rows = intake.keep(rows, readable)
        for place, checker in enumerate(lenient.checkers):
            signature = signature.with_source(place, shape=checker.shape)
        self._rows = rows
        self._local.follow(signature)

    def _look_at_output(self) -> bool:
        """A model that only its own step can call, such as a GAN, trains all the same."""
        settings, rows = self._settings, np.arange(self._size) % len(self._rows[0])
        columns = intake.batch_of(self._signature, self._rows, rows)
        needed = settings.task or metrics.wanted(settings.metrics, settings.monitor)
        try:
            outputs = self._local.predict(columns)
            name, output = next(iter(outputs.items()))
            width = output.reshape(self._size, -1).shape[1]
        except Exception as error:
            # A decoder may need its labels, and `predict_fn` need not call `forward` at all.
            excused = settings.predict_fn is not None or any(source.made for source in self._signature.sources)
            patient = excused or (self._patient and not settings.unfitted)
            if isinstance(error, DataError) or needed or isinstance(settings.output_col, list) or not patient:
                raise
            return False
        if isinstance(settings.output_col, list):
            match(settings.output_col, list(outputs), "output_col")
        self._flat = width in (1, *output.shape[1:])
        listed = any(source.decoded and not source.made for source in self._signature.of("label"))
        self._change(
            output=name, meaning=Meaning(settings.task, None, width, listed), inputs=self._local.inputs(columns)
        )
        return True

    def _look_at_rows(self) -> None:
        """Finds out whether a row has one output, whatever its batch and however often it is asked for."""
        decode_fn = self._settings.decode_fn
        features = [array[:_CHECKED_ROWS] for array in self._rows[: len(self._signature.of("feature"))]]
        groups = list(intake.alike(self._signature, features, decode_fn, skip=False))
        if decode_fn is not None:
            # Ids may all have been cut to one length here, and yet be shorter elsewhere.
            floats = all("float" in given.dtype for given in self._signature.inputs)
            at_random = decoding.is_random(decode_fn, [array.to_pylist() for array in features])
            self._change(decodes_alike=floats and len(groups) == 1, decodes_at_random=at_random)
        own, *others = max(groups, key=len)[:4]
        if others and not self._signature.decodes_at_random:
            batches = [own] * 3, [others[0], own, others[-1]], [own] * 3
            alone, among, again = (self._output(self.batch(rows))[1] for rows in batches)
            self._change(mixes_rows=np.array_equal(alone, again) and not close(alone, among))

    def _read_forms(self) -> None:
        settings, columns, declared = self._settings, self.batch(), self._settings.output_form
        form = self._local.form(columns, training=False)
        matters = settings.task != "regression" or settings.loss_fn is not None
        training = self._local.form(columns, training=True) if matters else form
        shown = declared or form or form_of_values(self._output(columns))
        self._mean(form=shown)
        self._change(training_form=shown if training == form else training or declared)

    def _check_texts(self) -> None:
        if (texts := labels.texts_of_output(self._signature)) is None:
            return
        if not self._flat and (self._signature.meaning.width or self._settings.step_fn is None):
            raise DataError(
                f'column "{texts.name}" holds text, which as a label names a class, but the model does not give one '
                "score for each class: turn the text into an array of token ids first"
            )
        labels.check_texts(self._signature.meaning, texts.name, texts.classes or ())

    def _try_loss(self) -> None:
        settings, label = self._settings, labels.of_output(self._signature, self._survey.facts)
        own_loss = settings.loss_fn is not None or settings.step_fn is not None
        if settings.task and label and not own_loss:
            labels.check(self._signature.meaning, label, None, task_loss=True)
        evidence = self._local.try_loss([self.batch(), self.batch(range(self._size - 1))], label)
        signature = self._signature.changed(ignored_label=evidence.ignored_label)
        for place, shape in enumerate(evidence.given_as, len(signature.of("feature"))):
            signature = signature.with_source(place, given_as=shape)
        self._local.follow(lengths.with_ignored_label(signature, settings))
        self._heed(evidence, label)

    def _heed(self, evidence: Evidence, label: labels.Label | None) -> None:
        settings, signature = self._settings, self._signature
        meaning, task = signature.meaning, settings.task or evidence.task
        if not settings.task and (
            label is None or label.padded or not meaning.width or not (self._flat or task == "regression")
        ):
            task = None
        one_form = meaning.form == signature.training_form
        shown = meaning.form is None or (evidence.form == "probabilities" and not settings.output_form)
        if one_form and shown:
            self._mean(form=evidence.form)
            self._change(training_form=evidence.form)
        exponent = (evidence.exponent and one_form) or settings.output_form == "logarithms"
        self._mean(task=task, exponent=task == "regression" and exponent)
        if label and (settings.task or task in ("binary", "multilabel")):
            labels.check(self._signature.meaning, label, signature.ignored_label, task_loss=False)

    def _settle_forms(self) -> None:
        """Last, because it ruins the copy's weights."""
        settings, signature = self._settings, self._signature
        if signature.meaning.width and signature.meaning.form is None and signature.meaning.task != "regression":
            form = self._form_by_jolting()
            self._mean(form=form)
            self._change(training_form=signature.training_form or form)
        meaning = self._signature.meaning
        if settings.task in CLASSIFYING and settings.loss_fn is None and self._signature.training_form is None:
            meaning = dataclasses.replace(meaning, form=None)
        if settings.task in CLASSIFYING:
            meaning.check_form()
        if settings.accumulate > 1:
            parts = self.batch(range(2)), self.batch(range(2, 5))
            self._local.check_accumulation(self.batch(range(5)), parts)

    def _form_by_jolting(self) -> Form | None:
        rng, columns, seen = np.random.default_rng(0), self.batch(), []
        with contextlib.suppress(Exception):  # such weights may be beyond what the model takes
            for _ in range(_JOLTS):
                self._local.jolt(rng)
                seen.append(self._output(columns))
        return form_of_values(np.vstack(seen)) if seen else None

    def agrees_with(self, model: Any) -> bool:
        """Whether another copy of the model gives the same outputs, as far as this one repeats its own."""
        columns, outputs = self.batch(), []
        for run in self._local.model, model, self._local.model:
            with seeded(0):
                outputs.append(self._local.predict_by(run, columns))
        return not close(outputs[0], outputs[2]) or close(outputs[0], outputs[1])


def close(first: Any, second: Any) -> bool:
    size = float(np.abs(np.nan_to_num(first, posinf=0, neginf=0)).max(initial=0))
    return first.shape == second.shape and np.allclose(first, second, 0, 1e-3 * size + 1e-6, equal_nan=True)
