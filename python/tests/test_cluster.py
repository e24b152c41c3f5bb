"""A fit on real executor processes, started by spark-submit."""

import json
import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """if True:
    import json, os, signal, sys, torch
    from pathlib import Path
    from pyspark import TaskContext
    from pyspark.sql import SparkSession
    from models import accuracy, estimator, frame

    class Notebook(torch.nn.Linear):  # exists only in the driver's __main__
        pass

    notes, steps = Path(sys.argv[1]), []

    def step(module, optimizer, batch):
        context = TaskContext.get()
        steps.append(1)
        with (notes / f"{context.partitionId()}-{context.attemptNumber()}").open("w") as file:
            json.dump({"steps": len(steps), "threads": torch.get_num_threads(), "daemon": os.getppid()}, file)
        if (context.partitionId(), context.attemptNumber(), len(steps)) == (1, 0, 100):
            os.kill(os.getpid(), signal.SIGKILL)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(*batch.inputs), batch.label)
        loss.backward()
        optimizer.step()
        return loss

    df = frame(SparkSession.builder.getOrCreate())
    fitted = estimator(model_fn=lambda: Notebook(4, 2), step_fn=step, epochs=10, shards=2).fit(df)
    print(json.dumps({"accuracy": accuracy(fitted.transform(df)), "samples": fitted.summary.samples}))
"""


def test_two_executors_train_and_a_killed_task_goes_on(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    tools = Path(sys.executable).parent
    command = [tools / "spark-submit", "--master", "local-cluster[2,2,1024]", "--conf", "spark.task.cpus=2"]
    command += ["--conf", "spark.ui.enabled=false", "--conf", "spark.log.level=WARN", "job.py", tmp_path]
    environment = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=280)

    result = json.loads(next(line for line in output.splitlines() if line.startswith('{"accuracy"')))
    assert result["accuracy"] > 0.97
    assert result["samples"] == 6000
    steady, killed, retried = (json.loads((tmp_path / name).read_text()) for name in ("0-0", "1-0", "1-1"))
    assert steady["daemon"] != killed["daemon"]
    assert steady["threads"] == 2
    assert steady["steps"] - 100 <= retried["steps"] < steady["steps"] - 50
