"""What a fit needs of Spark, from a classic session or through Spark Connect."""

from __future__ import annotations

import re
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from fractions import Fraction
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ...core.hadoop import Files
from ...frameworks.settings import Settings

_CHUNK_BYTES = 16 << 20
_sessions: weakref.WeakKeyDictionary[Any, Session] = weakref.WeakKeyDictionary()
_finding = threading.Lock()


def session_of(spark: SparkSession) -> Session:
    """Returns the same object for all sessions that share executors and files."""
    with _finding:
        kind = Connect if ".connect." in type(spark).__module__ else Isolated if _is_isolated(spark) else Classic
        if (key := spark.sparkContext if kind is Classic else spark) not in _sessions:
            _sessions[key] = kind(spark)
        return _sessions[key]


def _is_isolated(spark: SparkSession) -> bool:
    return not spark.version.startswith("3.") and spark.conf.get("spark.sql.artifact.isolation.enabled") == "true"


def _without_caches(plan: str) -> str:
    """Leaves out the plans of cached DataFrames, which are indented beneath their scans."""
    kept, cache = [], None
    for line in plan.splitlines():
        depth = len(line) - len(line.lstrip(" :+-"))
        if cache is None or depth <= cache:
            kept.append(line)
            cache = depth if "InMemoryRelation" in line else None
    return "\n".join(kept)


class Session(ABC):
    def __init__(self, spark: Any) -> None:
        self.spark = spark
        #: For files that executors may ask for as long as the application runs.
        self.folder = Path((scratch := tempfile.TemporaryDirectory(prefix="sparsewire-files-")).name)
        self._scratch = scratch
        #: What its queries may need for as long as it lasts.
        self.kept: set[object] = set()
        self._sent: set[Path] = set()
        self._sending = threading.Lock()

    def setting(self, name: str, default: int = 0) -> int:
        return int(self.spark.conf.get(name, None) or default)

    def send(self, file: Path) -> None:
        """Has Spark stream a file, once, to each executor, where `SparkFiles` finds it by its name."""
        with self._sending:
            if file not in self._sent:
                self._add_file(str(file))
                self._sent.add(file)

    def allocates_dynamically(self) -> bool:
        return (self.spark.conf.get("spark.dynamicAllocation.enabled", None) or "").lower() == "true"

    def most_slots(self) -> int | None:
        """How many tasks the cluster is set to run at once, with all its executors. None is no limit."""
        each = self.slots_each()
        if self.allocates_dynamically():
            executors = self.setting("spark.dynamicAllocation.maxExecutors")
            return max(self.slots(), executors * each) if executors else None
        return max(self.slots(), self.setting("spark.executor.instances") * each)

    def amount(self, name: str, default: int = 0) -> Fraction:
        return Fraction(self.spark.conf.get(name, None) or default)

    def slots_each(self) -> int:
        """An executor's tasks are limited by its cores and by its GPUs. A task's share of one cannot span two."""
        slots = self.amount("spark.executor.cores", 1) // self.amount("spark.task.cpus", 1)
        gpus, share = (self.amount(f"spark.{of}.resource.gpu.amount") for of in ("executor", "task"))
        if gpus and share:
            return min(slots, int(gpus * (1 // share) if share < 1 else gpus // share))
        return slots

    def partitions_by_size(self, df: DataFrame) -> bool:
        """Whether a shuffle leaves the number of partitions to Spark.

        It goes by their bytes, which say little of how long they take to train on.
        """
        plan = _without_caches(self._plan(df))
        return bool(re.search(r"\bExchange ", plan)) and not re.search(r"REPARTITION_BY_NUM|\bCoalesce \d", plan)

    @abstractmethod
    def slots(self) -> int:
        """How many tasks the cluster can run at once just now."""

    @abstractmethod
    def shuffle_bytes(self, df: DataFrame, tag: str) -> int:
        """What collecting a DataFrame under a tag wrote to shuffles."""

    @abstractmethod
    def gave_up(self, error: BaseException | None) -> bool:
        """Whether a query raised this because Spark gave up on a stage, as it does when tasks or their inputs are lost.

        That is a SparkException without an error class. A cancellation has one, as do faults of the data.
        """

    @abstractmethod
    def failed_partitions(self, tag: str) -> list[int]:
        """The partition of each failed attempt in the failed stages under a tag, if Spark tells."""

    @abstractmethod
    def kill_task(self, attempt: int, reason: str) -> bool:
        """Has Spark run a task again, and returns whether it can."""

    @abstractmethod
    def upload(self, file: Path, folder: str) -> None:
        """Copies a file into a folder that Spark can write."""

    @abstractmethod
    def download(self, folder: str, file: Path) -> bool:
        """Copies the file of the same name from a folder, and returns whether it is there."""

    @abstractmethod
    def check_reach(self, settings: Settings) -> None:
        """Refuses a job whose workers could not reach its servers."""

    @abstractmethod
    def _add_file(self, path: str) -> None: ...

    @abstractmethod
    def _plan(self, df: Any) -> str: ...

    @abstractmethod
    def tag(self, tag: str) -> None:
        """Marks the Spark jobs that this thread starts."""

    @abstractmethod
    def cancel(self, tag: str) -> None:
        """Cancels the Spark jobs with a tag."""


class Classic(Session):
    def __init__(self, spark: Any) -> None:
        super().__init__(spark)
        self._context = spark.sparkContext._jsc.sc()

    def slots(self) -> int:
        profile = self._context.resourceProfileManager().defaultResourceProfile()
        return max(1, int(self._context.maxNumConcurrentTasks(profile)))

    def shuffle_bytes(self, df: DataFrame, tag: str) -> int:
        return sum(stage.shuffleWriteBytes() for stage in self._stages(tag))

    def gave_up(self, error: BaseException | None) -> bool:
        raised = getattr(error, "java_exception", None)
        if raised is None or raised.getClass().getName() != "org.apache.spark.SparkException":
            return False
        if not self.spark.version.startswith("3."):
            return raised.getCondition() is None and not self._context.isStopped()
        # Spark 3.5 wraps a fault that has an error class. Its cancellations have none, and differ only in their origin.
        cause = raised.getCause()
        if cause is not None and "getErrorClass" in dir(cause) and cause.getErrorClass():
            return False
        return any(frame.getMethodName() == "abortStage" for frame in raised.getStackTrace())

    def failed_partitions(self, tag: str) -> list[int]:
        store, partitions = self._context.statusStore(), []
        for stage in self._stages(tag):
            if stage.status().name() == "FAILED":
                tasks = store.taskList(stage.stageId(), stage.attemptId(), 2**31 - 1)
                attempts = (tasks.apply(i) for i in range(tasks.size()))
                partitions += [attempt.partitionId() for attempt in attempts if attempt.status() == "FAILED"]
        return partitions

    def _stages(self, tag: str) -> list[Any]:
        """Returns the last attempt of each stage that ran under a tag, if Spark still has its record."""
        self._context.listenerBus().waitUntilEmpty(60_000)
        tracker, store = self._context.statusTracker(), self._context.statusStore()
        jobs = [tracker.getJobInfo(job) for job in tracker.getJobIdsForTag(tag)]
        stages = {stage for job in jobs if job.isDefined() for stage in job.get().stageIds()}
        return [store.lastStageAttempt(stage) for stage in stages if tracker.getStageInfo(stage).isDefined()]

    def kill_task(self, attempt: int, reason: str) -> bool:
        self._context.killTaskAttempt(attempt, True, reason)
        return True

    def upload(self, file: Path, folder: str) -> None:
        Files(self.spark.sparkContext, self.spark).put(folder, file.name, str(file))

    def download(self, folder: str, file: Path) -> bool:
        files = Files(self.spark.sparkContext, self.spark)
        if exists := files.exists(folder, file.name):
            files.get(folder, file.name, str(file))
        return exists

    def check_reach(self, settings: Settings) -> None:
        """Executors reach the driver, or Spark itself would not work."""

    def _add_file(self, path: str) -> None:
        self.spark.sparkContext.addFile(Path(path).as_uri())

    def _plan(self, df: Any) -> str:
        return str(df._jdf.queryExecution().executedPlan().toString())

    def tag(self, tag: str) -> None:
        self._context.addJobTag(tag)

    def cancel(self, tag: str) -> None:
        self.spark.sparkContext.cancelJobsWithTag(tag)


class Isolated(Classic):
    """A session with files of its own, as in a Scala or Java job on Spark 4. PySpark turns that off.

    Its queries give tasks those files, and jobs on its RDDs give them the context's. So a file is added to both.
    """

    def _add_file(self, path: str) -> None:
        super()._add_file(path)
        self.spark.sql(f"ADD FILE {Path(path).as_uri()}")


class Connect(Session):
    def slots(self) -> int:
        splits = re.search(r"splits=(\d+)", self._plan(self.spark.range(1 << 20)))  # its default parallelism
        cores = int(splits[1] if splits else 1)
        if each := self.setting("spark.executor.cores"):
            return max(1, max(1, cores // each) * self.slots_each())
        return max(1, cores // self.amount("spark.task.cpus", 1))

    def shuffle_bytes(self, df: DataFrame, tag: str) -> int:
        metrics = getattr(getattr(df, "executionInfo", None), "metrics", None)
        nodes = {node.plan_id: node for node in getattr(metrics, "_metrics", [])}.values()
        return sum(int(m.value) for node in nodes for m in node.metrics if m.name == "shuffleBytesWritten")

    def gave_up(self, error: BaseException | None) -> bool:
        from pyspark.errors.exceptions.connect import SparkException  # which needs gRPC

        return isinstance(error, SparkException) and error.getCondition() is None

    def failed_partitions(self, tag: str) -> list[int]:
        return []

    def kill_task(self, attempt: int, reason: str) -> bool:
        return False

    def upload(self, file: Path, folder: str) -> None:
        self.spark.copyFromLocalToFs(str(file), f"{folder}/{file.name}")

    def download(self, folder: str, file: Path) -> bool:
        files = self.spark.read.format("binaryFile").option("pathGlobFilter", file.name).load(folder)
        starts = F.explode(F.sequence(F.lit(1), F.greatest(F.length("content"), F.lit(1)), F.lit(_CHUNK_BYTES)))
        chunks = files.select("content", starts.alias("start")).selectExpr(f"substr(content, start, {_CHUNK_BYTES})")
        with file.open("wb") as out:
            for (chunk,) in chunks.toLocalIterator():
                out.write(chunk)
        return file.stat().st_size > 0

    def check_reach(self, settings: Settings) -> None:
        master = self.spark.conf.get("spark.master", None) or ""
        here = self.spark.client.host in ("localhost", "127.0.0.1") and master.startswith("local")
        if not (here or settings.servers or settings.host):
            raise ValueError(
                "with Spark Connect this process is outside the cluster: "
                "set servers to standing servers, or host to an address of this machine that executors can reach"
            )

    def _add_file(self, path: str) -> None:
        self.spark.addArtifacts(path, file=True)

    def _plan(self, df: Any) -> str:
        return str(df._explain_string())

    def tag(self, tag: str) -> None:
        self.spark.addTag(tag)

    def cancel(self, tag: str) -> None:
        self.spark.interruptTag(tag)
