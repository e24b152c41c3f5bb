"""The agent: a child process that does all that is not the framework's. See internal/control for its end."""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import signal
import subprocess
import threading
import weakref
from typing import IO, Any, cast

from . import binary
from .errors import HostLostError, SparsewireError, TransientError
from .messages import VERSION, Command, Result

_EXIT_SECONDS = 15
_ERRORS: dict[str, type[Exception]] = {
    "setting": ValueError,
    "transient": TransientError,
    "host": HostLostError,
}
_running: weakref.WeakSet[Agent] = weakref.WeakSet()


def error_in(answer: dict[str, Any]) -> Exception | None:
    return _ERRORS.get(answer.get("kind", ""), SparsewireError)(answer["error"]) if "error" in answer else None


class Agent:
    """A running agent, which maps the `staging` file of float32 values, if it is given one.

    It ends when it is closed or collected, or when this process dies, however that happens.
    """

    def __init__(self, staging: IO[bytes] | None = None, *, inherits: int | None = None) -> None:
        # The agent bounds its own waits, and says why. This one is for an agent that is itself stuck.
        self.deadline = 600.0
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._answer = bytearray()
        files = {"--staging": staging.fileno()} if staging else {}
        flags = {"--parent": os.getpid(), "--messages": VERSION} | files
        process = subprocess.Popen(
            [binary.path(), "agent", *(f"{flag}={value}" for flag, value in flags.items())],
            bufsize=0,  # a buffer has a lock, which a fork could copy while a beat holds it
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[*files.values(), *([inherits] if inherits else [])],
            start_new_session=True,  # Ctrl-C is for the owner, who may still want the model
        )
        assert process.stdin is not None
        assert process.stdout is not None
        self._process, self._commands, self._answers = process, process.stdin, process.stdout
        self._poll = select.poll()
        self._poll.register(self._answers, select.POLLIN)
        self._finalizer = weakref.finalize(self, _stop, process, self._commands, self._answers)
        _running.add(self)

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._finalizer()

    def call(self, command: Command[Result]) -> Result:
        """Runs a command and returns its result. Threads take turns."""
        with self._lock:
            self.send(command)
            return self.receive(type(command))

    def send(self, command: Command[Any]) -> None:
        if not self._finalizer.alive:
            raise SparsewireError("this Job or Worker is closed, or belongs to the process that this one forked from")
        try:
            self.write(command)
        except BrokenPipeError:
            raise self._died() from None

    def write(self, command: Command[Any]) -> None:
        """Is `send` for any thread, and raises OSError or ValueError once the agent has gone."""
        line = json.dumps({"op": type(command).__name__, "arguments": vars(command)}, allow_nan=False).encode() + b"\n"
        with self._writing:
            while line:
                line = line[self._commands.write(line) :]

    def has_answer(self, seconds: float = 0) -> bool:
        """Waits so long for one, in whole milliseconds."""
        return b"\n" in self._answer or bool(self._poll.poll(int(1000 * seconds)))

    def receive(self, command: type[Command[Result]]) -> Result:
        """Returns the result of the `command` that was sent. It waits on while a transfer advances."""
        try:
            while (answer := self._read_answer()).get("working"):
                pass
        except BaseException:
            self.close()  # a late answer would be taken for the next command's
            raise
        if error := error_in(answer):
            raise error
        return cast(Result, answer.get("result"))

    def _read_answer(self) -> dict[str, Any]:
        data = self._answer
        while b"\n" not in data:
            if not self._poll.poll(None if math.isinf(self.deadline) else 1000 * self.deadline):
                self._process.kill()
                raise TransientError(f"the Sparsewire agent gave no answer in {self.deadline:.0f} s")
            if not (data := bytearray(os.read(self._answers.fileno(), 1 << 16))):
                raise self._died()
            self._answer += data
        line, _, self._answer = self._answer.partition(b"\n")
        return dict(json.loads(line))

    def _died(self) -> TransientError:
        self.close()
        code = self._process.returncode
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
        return TransientError(f"the Sparsewire agent (process {self._process.pid}) {how}{hint}")

    def _disown(self) -> None:
        if self._finalizer.detach():
            self._commands.close()
            self._answers.close()


def _stop(process: subprocess.Popen[bytes], commands: IO[bytes], answers: IO[bytes]) -> None:
    for pipe in commands, answers:
        with contextlib.suppress(BrokenPipeError):
            pipe.close()
    try:
        process.wait(_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait(_EXIT_SECONDS)


def _disown_all() -> None:
    """A forked child, such as a DataLoader's, must not hold the pipe whose end tells an agent to exit."""
    for agent in list(_running):
        agent._disown()


os.register_at_fork(after_in_child=_disown_all)
