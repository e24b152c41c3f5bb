"""The process that runs a JVM's stages, in that JVM's own Spark session. Helper.java starts it."""

from __future__ import annotations

import dataclasses
import importlib
import json
import os
import sys
import threading
import traceback
import uuid
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from ...core.errors import SparsewireError
from ...core.summary import Summary
from ..fit.callbacks import Callback
from ..stages.model import FittedModel
from ..stages.schema import schema_after
from . import values

VERSION = "1"
_held: dict[str, Any] = {}
_sessions: dict[str, SparkSession] = {}
_attaching = threading.Lock()


def main() -> None:
    if sys.argv[1] != VERSION:
        print(f"the jar speaks version {sys.argv[1]} and this package {VERSION}, so they are of different releases")
        return
    gateway = launch_gateway()
    del os.environ["PYSPARK_GATEWAY_SECRET"]
    given = gateway.entry_point.context()
    context = SparkContext(gateway=gateway, jsc=given, conf=SparkConf(_jconf=given.getConf()))
    print("ready", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin:
        threading.Thread(target=_serve, args=(context, line.strip()), daemon=True).start()


def _serve(context: Any, name: str) -> None:
    call = context._gateway.entry_point.take(name)
    try:
        request = json.loads(call.enter())
        for dropped in request["drop"]:
            _held.pop(dropped, None)
        answer = json.dumps(getattr(_Operations(_session(context, call), call, request), request["op"])() or {})
    except BaseException as error:
        answer = json.dumps(_failure(error))
    call.tell(answer)


def _session(context: Any, call: Any) -> SparkSession:
    """Returns the same wrapper for the same session, so that what it has shipped is remembered."""
    given, statics = call.spark(), context._jvm.org.apache.spark.sql.SparkSession
    statics.setActiveSession(given)
    with _attaching:
        if (name := given.sessionUUID()) not in _sessions:
            default = statics.getDefaultSession()
            _sessions[name] = SparkSession(context, given)  # which also makes it the default: the user's choice
            if default.isDefined():
                statics.setDefaultSession(default.get())
        return _sessions[name]


def _failure(error: BaseException) -> dict[str, str]:
    named = isinstance(error, (SparsewireError, ValueError, ModuleNotFoundError))
    cause = str(error) if named else f"{type(error).__name__}: {error}"
    text = f"{cause}\n\nPython's traceback:\n{''.join(traceback.format_tb(error.__traceback__))}"
    return {"invalid" if isinstance(error, ValueError) else "error": text}


def _figures(summary: Summary) -> dict[str, Any]:
    return dataclasses.asdict(summary) | {"reduction": summary.reduction}


class _Follower(Callback):
    def __init__(self, call: Any) -> None:
        self._call = call

    def on_progress(self, summary: Summary) -> None:
        self._call.tell(json.dumps({"progress": _figures(summary)}))


class _Operations:
    """Each public method is one that a request may name."""

    def __init__(self, spark: SparkSession, call: Any, request: dict[str, Any]) -> None:
        self._spark, self._call, self._request = spark, call, request
        self._kind = getattr(importlib.import_module("sparsewire"), request["kind"])

    def _stage(self) -> Any:
        held = self._request["held"]
        stage = _held[held].copy() if held else self._kind()._resetUid(self._request["uid"])
        return stage.setParams(**values.from_java(self._request["settings"]))

    def _rows(self) -> DataFrame:
        return DataFrame(self._call.rows(), self._spark)

    def _hold(self, stage: Any) -> dict[str, Any]:
        _held[name := uuid.uuid4().hex] = stage
        described = {"held": name, "uid": stage.uid, "settings": values.hand_over(stage)}
        if isinstance(stage, FittedModel):
            described |= {"summary": stage.summary and _figures(stage.summary), "labels": stage.labels}
        return described

    def fit(self) -> dict[str, Any]:
        callbacks = [_Follower(self._call)] if self._request["follow"] else None
        return self._hold(self._stage().setParams(callbacks=callbacks).fit(self._rows()))

    def transform(self) -> None:
        self._call.rows(self._stage().transform(self._rows())._jdf)

    def schema(self) -> dict[str, Any]:
        given = StructType.fromJson(json.loads(self._request["schema"]))
        return {"schema": schema_after(self._stage(), self._spark.createDataFrame([], given)).json()}

    def save(self) -> None:
        self._stage().write().session(self._spark).save(self._request["path"])

    def load(self) -> dict[str, Any]:
        return self._hold(self._kind.read().session(self._spark).load(self._request["path"]))

    def export(self) -> None:
        self._stage().export(self._request["path"])
