"""A trainer process. internal/tools/bench/trainer describes its orders and answers."""

from __future__ import annotations

import json
import os
import signal
import sys
import traceback
from typing import Any


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the benchmark reports an interruption, once
    answers = os.fdopen(3, "w")
    os.set_inheritable(3, False)

    def answer(**fields: Any) -> None:
        print(json.dumps(fields), file=answers, flush=True)

    try:
        from .data import WorkloadError
        from .trainer import DivergedError, Trainer
    except ModuleNotFoundError as error:
        answer(error=f"this workload needs {error.name}, which {sys.executable} lacks: install it, or set --python")
        return

    trainer = Trainer(answer)
    for line in sys.stdin:
        order = json.loads(line)
        try:
            answer(**getattr(trainer, order["op"])(order))
        except (DivergedError, WorkloadError) as error:
            answer(error=str(error), diverged=isinstance(error, DivergedError))
        except Exception as error:
            answer(error=f"{type(error).__name__}: {error}\n{traceback.format_exc()}")


main()
