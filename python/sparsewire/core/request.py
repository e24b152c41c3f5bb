"""Puts a job's settings in the form that the agent checks."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .hadoop import spark_context
from .messages import JobRequest
from .settings import JobSettings


def request(settings: JobSettings, workers: int = 1) -> JobRequest:
    given = {"workers": workers, **vars(settings)}
    plain = {name: _plain(name, value) for name, value in given.items() if value is not None}
    servers, host, port = plain.pop("servers", []), plain.pop("host", None), plain.pop("port", 0)
    if not isinstance(folder := plain.pop("checkpoint_dir", ""), str):
        raise ValueError(f"checkpoint_dir must be a path, or a location such as hdfs:///run, got {folder!r}")
    if not isinstance(servers, list) or not all(isinstance(server, str) for server in servers):
        raise ValueError(f'servers must be a list of "host:port" strings, got {servers!r}')
    ports = port if isinstance(port, list) else [port, port]
    if len(ports) != 2 or not all(type(p) is int and 0 <= p <= 65535 for p in ports) or ports[0] > ports[1]:
        raise ValueError(f"port must be a number up to 65535 or a (first, last) pair of them, got {port!r}")
    if host is not None and not (isinstance(host, str) and host):
        raise ValueError(f"host must be a name or an address, got {host!r}")
    address = {"host": host} if host else _driver_address()
    return {
        "settings": plain,
        "servers": servers,
        "address": {**address, "ports": ports},
        "checkpoint_dir": folder,
        "hadoop": {},
        "names": _names(),
        "keyed": [],
        "tables": "",
        "shared": "",
    }


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, range) and value:
        value = [value[0], value[-1]]
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=np.generic.item))
    except (TypeError, ValueError):
        raise ValueError(f"{name} cannot be {value!r}") from None


def _names() -> list[str]:
    """What `sparsewire place` may be told to find this job's run record by."""
    script = [Path(str(argument)).name for argument in sys.argv[:1]]
    return list(dict.fromkeys([context.appName, *script] if (context := spark_context()) else script))


def _driver_address() -> dict[str, str]:
    """Executors can reach the address at which they reach Spark's driver. Without Spark, stay on this machine."""
    if (context := spark_context()) is None:
        return {"host": "127.0.0.1"}
    conf = context.getConf()
    return {
        "host": conf.get("spark.driver.host").strip("[]"),
        "bind": conf.get("spark.driver.bindAddress", "").strip("[]"),
    }
