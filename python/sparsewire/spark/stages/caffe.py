"""CaffeEstimator and CaffeModel."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, Row

from ...core.errors import DataError
from ...frameworks.caffe import definition, rows, shapes, weights
from ...frameworks.caffe.blueprint import TEST, TRAIN, Blueprint
from ...frameworks.caffe.framework import Caffe
from ...frameworks.caffe.net import Net
from ...frameworks.caffe.outputs import Outputs
from ...frameworks.caffe.schema import CaffeError, Message
from ...frameworks.caffe.wiring import Wiring
from ...frameworks.settings import Settings
from ...frameworks.signature import Signature
from ..cluster import functions
from ..data import columns
from .estimator import TrainingEstimator
from .model import FittedModel
from .params import CaffeParams

_MOST_EPOCHS = 1000


class CaffeModel(FittedModel):
    """What `CaffeEstimator.fit` returns. `module` is the trained net, as `sparsewire.caffe.load` would return it."""

    __module__ = "sparsewire"  # a saved Pipeline finds its stages by this
    _FRAMEWORK = Caffe
    _WEIGHTS = "model.caffemodel"
    _load_weights = staticmethod(weights.load)

    def _settings(self) -> Settings:
        settings = replace(super()._settings(), as_stored=True)
        _check_outputs(settings, Outputs(self.module))
        return settings

    def _transform(self, dataset: DataFrame) -> DataFrame:
        if (settings := self._settings()).decode_fn is None:
            graph = self.module.graphs[TRAIN]
            rows.inputs_for(columns.listed(settings.features_col), graph.features, graph.markers, "features_col")
        return super()._transform(dataset)

    def _signature_for(self, dataset: DataFrame) -> Signature:
        """A net takes flat and shaped rows alike, so training's shapes bind only columns that are nested as deeply."""
        fields = dataset.select([column for _, column in columns.resolve_features(dataset, self._settings())]).schema
        signature = self._signature_now()
        for place, (source, field) in enumerate(zip(signature.of("feature"), fields, strict=False)):
            if len(source.shape or ()) != field.dataType.simpleString().count("array<"):
                signature = signature.with_source(place, shape=None)
        return signature

    def _save_weights(self, path: Path) -> None:
        weights.save(self.module, path)


class CaffeEstimator(TrainingEstimator[CaffeModel], CaffeParams):
    """Trains the net of a Caffe solver on a DataFrame, which takes the place of the data layers.

    ::

        fitted = CaffeEstimator(solver="lenet_solver.prototxt", num_workers=4).fit(df)
        fitted.export("lenet.caffemodel")

    Each worker takes `max_iter` steps. `learning_rate`, `batch_size`, `epochs` and `seed` replace the files' own
    values. The other settings are TorchEstimator's, but for those that the files decide: see docs/caffe.md.
    """

    __module__ = "sparsewire"
    _MODEL = CaffeModel

    def _complete(self, settings: Settings, dataset: DataFrame) -> Settings:
        """Until this has run, `batch_size`, `epochs` and `seed` are None where the files are to decide them."""
        path = Path(str(settings.solver))
        spec, blueprint = definition.read_solver(path)
        blueprint = shapes.with_input_shape(blueprint, settings.input_shape)
        wiring = _checked_wiring(blueprint)
        settings = replace(settings, as_stored=True, **self._columns(wiring, dataset))
        _check_selections(blueprint, settings)
        say = functools.partial(print, "sparsewire:", file=sys.stderr) if settings.verbose else lambda _: None
        model_fn = functools.partial(Net, _with_shapes(blueprint, settings, wiring, dataset, say))
        outputs = Outputs(net := functions.build(Caffe, model_fn, 0))
        settings = replace(settings, model_fn=model_fn, batch_size=settings.batch_size or _batch_size(net, TRAIN))
        if not (outputs.predicts or self.isSet("prediction_col")):
            settings = replace(settings, prediction_col=None)
        _check_outputs(settings, outputs)
        if settings.init_from is None and spec.weights:
            settings = replace(settings, init_from=definition.weights_named_in(spec, path))
        return _with_solver(settings, spec, path)

    def _columns(self, wiring: Wiring, df: DataFrame) -> dict[str, Any]:
        """Unless they are set, columns that have the names of the net's inputs come before "features" and "label"."""
        found: dict[str, Any] = {}
        for setting, inputs in ("features_col", wiring.features), ("label_col", wiring.labels):
            names = [name for name in inputs if name in df.columns or name not in wiring.markers]
            if not self.isSet(setting) and set(names) <= set(df.columns):
                found[setting] = names[0] if len(names) == 1 else names or None
        return found

    def _fit(self, dataset: DataFrame) -> CaffeModel:
        model = super()._fit(dataset)
        return model.setParams(batch_size=self._settings().batch_size or _batch_size(model.module, TEST))


def _batch_size(net: Net, phase: str) -> int:
    return net.graphs[phase].port(net.graphs[phase].features[0]).batch


def _checked_wiring(blueprint: Blueprint) -> Wiring:
    train, test = Wiring(blueprint, TRAIN), Wiring(blueprint, TEST)
    for wiring, phase in (train, TRAIN), (test, TEST):
        if not any(any(step.weights) for step in wiring.steps) or not wiring.features:
            raise CaffeError(f"{wiring.origin} needs a data layer and a loss in the {phase} phase")
    for ours, theirs in (test.features, train.features), (test.labels, [*train.features, *train.labels]):
        if extra := [name for name in ours if name not in theirs]:
            raise CaffeError(f'{test.origin} needs the input "{extra[0]}" in the TEST phase, and not in TRAIN')
    return train


def _check_selections(blueprint: Blueprint, settings: Settings) -> None:
    """CaffeOnSpark applies these to the source that it reads, which the user has read here.

    One that only picks columns holds already, if the fit reads no other.
    """
    read = [*columns.listed(settings.features_col), *columns.listed(settings.label_col)]
    for phase in blueprint.phases.values():
        selections = {spec.name: spec.memory_data_param.dataframe_column_select for spec in phase.layers}
        picked = {name.lower() for selected in selections.values() for name in selected}
        others = [name for name in read if name.partition(".")[0].lower() not in picked]
        for layer, selected in selections.items():
            fault = f'the dataframe_column_select of layer "{layer}"'
            if not all(map(str.isidentifier, selected)):
                listed = ", ".join(map(repr, selected))
                raise CaffeError(f"{fault} cannot be applied: pass df.selectExpr({listed}), and remove it")
            if selected and others:
                raise CaffeError(
                    f'{fault} picks {list(selected)}, but the fit would read the column "{others[0]}": '
                    "set features_col and label_col to columns that it picks, or remove it"
                )


def _with_shapes(blueprint: Blueprint, settings: Settings, wiring: Wiring, df: DataFrame, say: Any) -> Blueprint:
    """Takes the shapes that the data layers leave open from the first row that can be read."""
    chosen = [column for _, column in (*columns.resolve_features(df, settings), *columns.resolve_labels(df, settings))]
    some = df.select([column.alias(f"c{i}") for i, column in enumerate(chosen)]).dropna().limit(16).collect()
    while settings.on_bad_rows == "skip" and some[1:]:
        with contextlib.suppress(Exception):  # the last row raises whatever is no one row's fault
            return shapes.with_sample(blueprint, _sample(settings, wiring, some), say)
        some.pop(0)
    return shapes.with_sample(blueprint, _sample(settings, wiring, some), say)


def _sample(settings: Settings, wiring: Wiring, some: Sequence[Row]) -> dict[str, tuple[str, Any]]:
    """Returns, for each input, its column and the value of that in one row."""
    features, labels = columns.listed(settings.features_col), columns.listed(settings.label_col)
    inputs = rows.inputs_for(labels, wiring.labels, (), "label_col")
    if settings.decode_fn is None:
        inputs = rows.inputs_for(features, wiring.features, wiring.markers, "features_col") + inputs
    if not some:
        raise DataError(f"there are no rows of {features + labels} to train on: there are none, or all hold nulls")
    values = [_typical([row[i] for row in some]) for i in range(len(some[0]))]
    names = [*features, *labels]
    if settings.decode_fn is not None:
        made = rows.decode([[value] for value in values[: len(features)]], settings.decode_fn, wiring)
        inputs, names = [*made, *inputs], [features[0]] * len(made) + labels
        values = [*(batch[0] for batch in made.values()), *values[len(features) :]]
    return dict(zip(inputs, zip(names, values, strict=True), strict=True))


def _typical(values: Sequence[Any]) -> Any:
    """The first row may be a bad one, which is to be skipped."""
    lengths = [len(value) if isinstance(value, list) else 0 for value in values]
    value = values[lengths.index(max(lengths, key=lengths.count))]
    return value.asDict() if isinstance(value, Row) else value


def _with_solver(settings: Settings, spec: Message, path: Path) -> Settings:
    settings = replace(
        settings,
        solver_spec=spec.changed(base_lr=settings.learning_rate or spec.base_lr),
        learning_rate=None,
        accumulate=spec.iter_size,
        seed=max(0, spec.random_seed) if settings.seed is None else settings.seed,
    )
    if settings.epochs is not None:
        return settings
    if not spec.max_iter:
        raise CaffeError(f"{path} needs a max_iter above 0, unless epochs is set")
    epochs = min(_MOST_EPOCHS, -(-spec.max_iter // (spec.test_interval or spec.max_iter)))
    return replace(settings, steps=spec.max_iter, epochs=epochs)


def _check_outputs(settings: Settings, outputs: Outputs) -> None:
    wanted = settings.output_col
    for name in columns.listed(wanted):
        if name not in (None, "output", *outputs.names):
            fault = f'output_col has "{name}", which is not among the blobs that each row has, {outputs.names}'
            if isinstance(wanted, list):
                raise ValueError(fault)
            warnings.warn(f'{fault}, so that column gets the scores "{outputs.main}"', stacklevel=1)
    for name in "prediction_col", "task", "metrics":
        if getattr(settings, name) and not outputs.predicts and settings.task != "regression":
            raise ValueError(f'{name} does not apply, since the scores "{outputs.main}" give no one class to a row')
