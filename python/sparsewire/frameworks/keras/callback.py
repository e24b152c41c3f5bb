"""The callback for a Keras model's own `fit`."""

from __future__ import annotations

from typing import Any

import keras

from ...core.worker import Worker
from . import optimizers


class KerasCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Keeps a model in step with a job while Keras's own `fit` trains it.

    ::

        with Worker(ticket, model, rank=i) as worker:
            model.fit(x, y, epochs=5, initial_epoch=worker.epochs, callbacks=[KerasCallback(worker)])

    `batch_size` only serves the job's count of samples. Training stops when the job's `patience` runs out.
    """

    def __init__(self, worker: Worker, batch_size: int = 0) -> None:
        super().__init__()
        self._worker, self._batch_size = worker, batch_size

    def on_train_begin(self, logs: Any = None) -> None:
        """An optimizer that is new goes on in its schedule from the rank's step."""
        self._inherited = self._worker.steps
        for optimizer in optimizers.held_by(self.model):
            optimizers.advance_schedule(optimizer, self._inherited - int(optimizers.inner(optimizer)._iterations))

    def on_train_end(self, logs: Any = None) -> None:
        self._take_averages()

    def _take_averages(self) -> None:
        if self._worker.steps > self._inherited and optimizers.averaging(self.model):
            self._worker._collect()  # its correction is not meant for them
            optimizers.take_averages(self.model)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._steps, self._loss_sum = 0, 0.0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """Keras may run several steps between calls, and gives the mean loss of the epoch so far."""
        steps, loss = batch + 1 - self._steps, None
        if logs and "loss" in logs:
            total = float(logs["loss"]) * (batch + 1)
            loss, self._loss_sum = (total - self._loss_sum) / max(1, steps), total
        self._steps = batch + 1
        for _ in range(steps):
            self._worker.step(loss, self._batch_size)
        self.model.stop_training |= self._worker.should_stop

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch + 1 == self.params["epochs"]:  # a last push alone has only a share in the centre
            self._take_averages()
        self._worker.end_epoch((logs or {}).get("val_loss"))
        self.model.stop_training |= self._worker.should_stop
