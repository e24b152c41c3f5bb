"""Checkpoints on a real S3 server."""

import json
import os
import subprocess

import numpy as np
import pytest
import safetensors.numpy
from processes import eventually
from pyarrow import fs

import sparsewire as sw

KEY, SECRET = "tester", "a secret for the tests"


@pytest.fixture(scope="module")
def s3(daemon, tools, free_port, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    identity = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-s3", f"-s3.config={folder}/s3.json"]
    flags += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=50", "-s3.port.iceberg=0"]
    with daemon(tools / "seaweedfs/bin/weed", "server", *flags, *(f"-{k}={v}" for k, v in ports.items())) as says:
        eventually(lambda: says("S3 API Server"), seconds=120)
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        client = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            endpoint_override=endpoint,
            region="us-east-1",
            allow_bucket_creation=True,
        )
        client.create_dir("bucket")
        yield endpoint, client


def test_a_job_goes_on_from_checkpoints_in_s3_with_sparks_own_settings(s3, spark, tmp_path):
    endpoint, client = s3
    for name, value in {"endpoint": endpoint, "access.key": KEY, "secret.key": SECRET}.items():
        spark.conf.set(f"fs.s3a.{name}", value)
    for runs in 1, 2, 3:
        model = {"w": np.zeros(9_000_000, np.float32)}  # more than one part of an upload
        with sw.Job(model, checkpoint_dir="s3a://bucket/run") as job, sw.Worker(job.ticket, model):
            model["w"] += 1
        assert np.allclose(model["w"], runs, atol=0.01)
    names = [entry.base_name for entry in client.get_file_info(fs.FileSelector("bucket/run"))]
    assert sorted(names) == [f"checkpoint-{n:010}.safetensors" for n in (2, 3)]

    environment = os.environ | {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    subprocess.run(["sparsewire", "export", "s3://bucket/run", tmp_path / "m"], env=environment, check=True, timeout=60)
    assert np.allclose(safetensors.numpy.load_file(tmp_path / "m")["w"], 3, atol=0.01)

    with pytest.raises(ValueError, match="cannot write to s3://absent/run"):
        sw.Job(model, checkpoint_dir="s3://absent/run")
    spark.conf.set("fs.s3a.secret.key", "another secret")
    with pytest.raises(ValueError, match=r"cannot write to s3://bucket/run: .*signature"):
        sw.Job(model, checkpoint_dir="s3://bucket/run")
