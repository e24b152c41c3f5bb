"""The exceptions that Sparsewire raises. A bad setting is a plain ValueError."""


class SparsewireError(RuntimeError):
    """Training cannot go on."""


class TransientError(SparsewireError):
    """A server or the agent is out of reach, or the worker was displaced. Another attempt may succeed."""


class HostLostError(SparsewireError):
    """The executor that ran a shard has gone. Another job can go on from the last checkpoint."""


class WorkerError(SparsewireError):
    """A worker of a Spark job failed. The first line is its own exception, and its traceback follows."""


class DataError(SparsewireError, ValueError):
    """A column is missing, has the wrong type or holds a row that cannot be used."""


class StopFit(Exception):
    """A callback raises this to end a fit early. The fit returns its model as usual."""
