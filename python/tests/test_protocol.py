"""A stock Flight client can do what docs/protocol.md says, with that page's own code."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pyarrow import flight

import sparsewire as sw
from sparsewire.core import binary

PAGE = Path(__file__).parents[2] / "docs" / "protocol.md"


@pytest.fixture
def job(standing):
    with sw.Job({"w": np.arange(6.0).reshape(2, 3), "b": np.ones(2)}, 2, rule="easgd", servers=[standing()]) as job:
        yield job


def options(token, version="2"):
    headers = [(b"authorization", f"Bearer {token}".encode()), (b"sparsewire-protocol", version.encode())]
    return flight.FlightCallOptions(headers=headers, timeout=30)


def test_the_pages_client_lists_reads_and_pushes(job):
    (code,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)
    assert "import sparsewire" not in code
    names = {"address": job.ticket.servers[0], "token": os.environ["SPARSEWIRE_TOKEN"]}
    exec(code, names)

    assert names["job"] == job.ticket.job
    assert names["values"].tolist() == [0, 1, 2, 3, 4, 5, 1, 1]
    after = {"w": np.zeros((2, 3)), "b": np.zeros(2)}
    job.pull(after)
    assert after["w"].ravel() == pytest.approx(np.arange(6) + 0.9 * 0.5)
    assert after["b"].tolist() == [1, 1]


def test_a_private_server_takes_a_client_that_trusts_its_certificate():
    with sw.Job({"w": np.ones(3)}) as job:
        ticket = job.ticket
        location = f"grpc+tls://{ticket.servers[0]}"
        with flight.connect(location, tls_root_certs=ticket.certificate, override_hostname="sparsewire") as client:
            (info,) = client.list_flights(options=options(ticket.token))
    assert json.loads(info.app_metadata)["job"] == ticket.job


def test_a_wrong_token_or_another_protocol_is_refused(job):
    with flight.connect(f"grpc://{job.ticket.servers[0]}") as client:
        with pytest.raises(flight.FlightUnauthenticatedError):
            list(client.list_flights(options=options("a guess")))
        with pytest.raises(Exception, match='protocol version "1", and this server version 2'):
            list(client.list_flights(options=options(job.ticket.token, version="1")))


def test_an_agent_refuses_messages_of_another_version():
    finished = subprocess.run([binary.path(), "agent", "--messages=0"], capture_output=True, text=True, timeout=60)
    assert "speaks version 0 of the agent's messages" in finished.stderr
