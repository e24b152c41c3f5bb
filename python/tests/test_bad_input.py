"""Bad messages get a clear error from a server under a memory cap, and change nothing."""

import json
import os
import re
import resource
import struct
from pathlib import Path

import grpc
import numpy as np
import pyarrow as pa
import pytest

import sparsewire as sw

SIZE = 100


def uvarint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + uvarint(n >> 7)


def sized(data):
    return uvarint(len(data)) + data


def field(number, data):
    return uvarint(number << 3 | 2) + sized(data)


def flight_data(command=None, header=b"", metadata=b"", body=b""):
    """Encodes the protobuf by hand, because a Flight library would not send most of these."""
    descriptor = field(1, b"\x08\x02" + field(2, json.dumps(command).encode())) if command else b""
    return descriptor + field(2, header) + field(3, metadata) + field(1000, body)


def block(coding, count, indices, values, number=0):
    return uvarint(number) + sized(bytes([coding]) + uvarint(count) + (sized(indices) if coding & 15 else b"") + values)


def push(rows, header=lambda data: data, body=lambda data: data, metadata=b'{"seq": 1}'):
    batch = pa.record_batch({"blocks": rows})
    schema, message = (pa.ipc.read_message(part.serialize()) for part in (batch.schema, batch))
    edited = {"header": header(message.metadata.to_pybytes()), "body": body(message.body.to_pybytes())}
    return [flight_data(header=schema.metadata.to_pybytes()), flight_data(metadata=metadata, **edited)]


def floats(*values):
    return np.array(values, "<f4").tobytes()


GOOD = block(0x00, SIZE, b"", floats(*[1] * SIZE))
BOMB = pa.compress(bytes(1 << 28), "zstd", asbytes=True)
BAD = {
    "malformed Arrow metadata": push([GOOD], header=lambda data: b"\xff\xff\xff\x7f" + data[4:]),
    "lies outside a body": push(
        [GOOD], header=lambda data: data.replace(struct.pack("<q", len(GOOD)), struct.pack("<q", 1 << 45))
    ),
    "bad offsets": push([GOOD, b""], body=lambda data: data[:4] + struct.pack("<i", 1 << 30) + data[8:]),
    "column of type binary": push([1.5]),
    "bad Roaring bitmap": push([block(0x02, 1, struct.pack("<II", 12346, 1 << 31), floats(1))]),
    "zstd data of at most": push([block(0x03, 1, BOMB, floats(1))]),
    "index 127 is out of range": push([block(0x01, 1, bytes([0xF7, 0x07, 0, 0, 0x0F]), floats(1))]),
    "block 9 is out of range": push([GOOD + block(0x00, 1, b"", floats(1), number=9)]),
    'tensor "w": a value is NaN': push([block(0x00, SIZE, b"", floats(*[1] * (SIZE - 1), np.nan))]),
    "infinite": push([block(0x10, SIZE, b"", floats(np.inf) + bytes(13))]),
    "out of sequence": push([GOOD], metadata=b'{"seq": 5}'),
    "must be from 0 to 2^40": push([GOOD], metadata=b'{"seq": 1, "steps": -1}'),
    "a packet is over the limit": push([bytes(1 << 20)]),
    "larger than max": push([bytes(5 << 20)]),
}


def call(address, method, messages, token, version="2"):
    metadata = [("authorization", f"Bearer {token}"), ("sparsewire-protocol", version)]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        stream = channel.stream_stream(f"/arrow.flight.protocol.FlightService/{method}")
        return list(stream(iter(messages), metadata=metadata, timeout=30))


def test_each_is_refused_and_the_server_goes_on(standing, tmp_path):
    server = standing("--state-dir", tmp_path / "state", "--memory", "200MB")
    pid = standing.processes[0].pid
    resource.prlimit(pid, resource.RLIMIT_DATA, (512 << 20, 512 << 20))
    model = {"w": np.zeros(SIZE), "room": np.zeros(10_000)}  # a packet's limit grows with the model
    with sw.Job(model, 2, servers=[server], rule="easgd") as job, sw.Job(model, servers=[server]) as other:
        token, name = job.ticket.token, job.ticket.job
        (result,) = call(
            server, "DoAction", [field(1, b"describe") + field(2, json.dumps({"job": name}).encode())], token
        )
        hello = {
            "job": name,
            "session": "s",
            "layout_digest": re.search(rb'"layout_digest":"(\w+)', result)[1].decode(),
        }

        def refused(message, method, messages, token=token, version="2"):
            with pytest.raises(grpc.RpcError, match=re.escape(message)):
                call(server, method, messages, token, version)

        for message, packet in BAD.items():
            refused(message, "DoExchange", [flight_data(hello), *packet])
        refused("layout is not that of job", "DoExchange", [flight_data(hello | {"layout_digest": "other"})])
        refused("upgrade both", "DoExchange", [flight_data(hello)], version="1")
        refused("there is no job", "DoExchange", [flight_data(hello | {"job": other.ticket.job})])
        refused("does not know this token", "DoExchange", [flight_data(hello), *push([GOOD])], token="a guess")
        spec = {"job": "new", "token": "x" * 16, "layout": [{"name": "w", "kind": "weight", "shape": [1 << 32]}]}
        refused("raise its --memory", "DoPut", [flight_data(spec)], os.environ["SPARSEWIRE_TOKEN"])
        refused(
            "must be 1 to 64 letters", "DoPut", [flight_data(spec | {"job": "../out"})], os.environ["SPARSEWIRE_TOKEN"]
        )

        job.pull(model)
        assert not model["w"].any()
        call(server, "DoExchange", [flight_data(hello), *push([GOOD])], token)
        job.pull(model)
        assert model["w"] == pytest.approx(0.9)
        with sw.Worker(other.ticket, model) as worker:
            worker.step()
        assert other.summary.steps == 1
    assert [path.name for path in tmp_path.iterdir()] == ["state"]
    assert int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) < 100_000  # kB
