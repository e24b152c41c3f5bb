"""The manual's code runs, its links lead somewhere, and its messages are the product's."""

import functools
import json
import os
import re
import shlex
import subprocess

import pytest
import torch
from manual import ROOT, blocks
from models import accuracy, frame, wide

import sparsewire as sw
from sparsewire.core import binary

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_tutorial_goes_from_a_table_to_a_served_model(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    code = "\n".join(blocks("tutorial.md"))
    # The tests' JVM has its own working folder.
    exec(re.sub(r'"(customers.parquet|churn-model)"', rf'"{tmp_path}/\1"', code), names)
    assert names["auc"] > 0.95
    assert names["risk"].round().tolist() == [1, 0]
    assert names["fitted"].summary._repr_html_().count("<polyline") == 3

    (command,) = (block for block in blocks("tutorial.md", "sh") if block.startswith("sparsewire bench"))
    quick = ["--steps", "128", "--rates", "1", "--method", "whiten", "--json"]
    result = json.loads(subprocess.check_output([binary.path(), *shlex.split(command)[1:], *quick], timeout=120))
    assert 'Column "plan": 2 categories.' in result["data_notes"]
    assert result["rows"][0]["accuracy"] > 0.85
    assert (tmp_path / "saving.html").exists()


@pytest.mark.parametrize("code", [code for code in blocks("moving.md") if "Torch" in code], ids=["torch", "horovod"])
def test_a_job_that_was_moved_from_another_tool_trains(spark, code):
    names = {"sw": sw, "torch": torch, "F": torch.nn.functional, "make_model": wide, "df": frame(spark)}
    exec(code, names)
    assert accuracy(names["fitted"].transform(names["df"])) > 0.9


def test_each_message_under_troubleshooting_is_in_the_source():
    files = [*ROOT.glob("python/sparsewire/**/*.py"), ROOT / "python/hatch_build.py"]
    files += [path for folder in ("arrowio", "bridge", "internal") for path in (ROOT / folder).rglob("*.go")]
    source = "".join(path.read_text() for path in files if not path.name.endswith("_test.go"))
    messages = re.findall(r"^\| `(.+?)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert len(messages) > 30
    assert [part for message in messages for part in message.split("…") if part.strip() not in source] == []


@functools.cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):]+)\)", page.read_text())]
    assert len(links) > 100
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((page.name, link))
    assert broken == []


def test_the_demo_names_each_missing_tool_with_its_version(tmp_path):
    for name, says in {"go": "go version go1.9.2 linux/amd64", "java": 'java version "1.8.0_402"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{says}'")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["make", "-C", ROOT, "demo", "PYTHON=absent"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert done.stderr.splitlines()[:3] == [
        "Sparsewire needs Go 1.26 or later, and found 1.9.2.",
        "Sparsewire needs Java 17 or later, and found 1.8.0.",
        "Sparsewire needs Python 3.11 or later, and found none on PATH.",
    ]
