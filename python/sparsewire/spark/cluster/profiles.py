"""Asks Spark for a whole GPU for each worker, while the job's other stages keep all their slots."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests

from ...frameworks.settings import Settings
from .session import Classic, Session


@dataclass(frozen=True)
class Room:
    """Where a fit's workers can run."""

    #: How many can run at once with all executors, where None is no limit, and how many just now.
    most: int | None
    now: int
    #: The ResourceProfile of their stage, if not the default.
    profile: Any = None


def room_for(session: Session, settings: Settings) -> Room:
    usual = Room(session.most_slots(), session.slots())
    gpus, cores = session.setting("spark.executor.resource.gpu.amount"), session.setting("spark.executor.cores")
    wanted = settings.device in (None, "cuda") and session.amount("spark.task.resource.gpu.amount") < 1
    # A shard's task would find no core beside the workers.
    if (
        not (wanted and 0 < gpus <= cores and usual.most and _takes_profiles(session))
        or settings.shards_on == "executors"
    ):
        return usual
    most, now = (max(1, slots // session.slots_each()) * gpus for slots in (usual.most, usual.now))
    if (settings.num_workers or 0) > most:  # they are meant to share the GPUs
        return usual
    requests = TaskResourceRequests().cpus(cores // gpus).resource("gpu", 1)
    return Room(most, now, ResourceProfileBuilder().require(requests).build)


def _takes_profiles(session: Session) -> bool:
    """With dynamic allocation, a profile gets executors of its own, while those that hold the rows keep their GPUs."""
    master = session.spark.conf.get("spark.master", None) or ""
    managed = master.startswith(("spark://", "local-cluster", "yarn", "k8s://"))
    fit = isinstance(session, Classic) and not session.spark.version.startswith("3.")
    return managed and fit and not session.allocates_dynamically()
