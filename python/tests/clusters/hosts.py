"""Runs a command as the driver of a standalone cluster whose hosts are network namespaces, and cuts a link meanwhile.

Start it in user, network and mount namespaces of its own. It adds to the command's result what it has seen.
"""

import json
import os
import socketserver
import sys
import threading
import time
from pathlib import Path

from network import HOSTS, SWITCH, ending_children, run, start, start_spark, wire
from processes import eventually

CUT_SECONDS = 12
RESULT = Path(os.environ["RESULT"])


def main():
    wire("100mbit")
    proxied = []
    proxy = socketserver.TCPServer((SWITCH, 3128), lambda connection, *_: proxied.append(connection.recv(24).decode()))
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    for name in "http_proxy", "https_proxy", "grpc_proxy", "all_proxy":
        os.environ[name] = os.environ[name.upper()] = f"http://{SWITCH}:3128"
    os.environ |= {"no_proxy": "", "NO_PROXY": ""}
    control = f"import urllib.request as r; r.urlopen('https://{HOSTS['shards']}', timeout=9)"
    start("first", sys.executable, "-c", f"try: exec({control!r})\nexcept OSError: pass").wait(60)

    for port in 7470, 7471:
        start("shards", "sparsewire", "serve", "--insecure", "--listen", f"{HOSTS['shards']}:{port}")
    master = start_spark(RESULT.parent)
    driver = start("driver", "spark-submit", "--master", master, *sys.argv[1:])

    eventually(lambda: RESULT.with_name("training").exists() or driver.poll() is not None, seconds=150)
    time.sleep(2)
    peers = run("ss -N shards -Htn state established")
    run("ip link set second down")
    time.sleep(CUT_SECONDS)
    outlasted = driver.poll() is None
    run("ip link set second up")
    assert driver.wait(150) == 0
    connected = [host for host, address in HOSTS.items() if f"{address}:" in peers]
    seen = {"proxied": proxied, "outlasted": outlasted, "connected": connected}
    RESULT.write_text(json.dumps(json.loads(RESULT.read_text()) | seen))


with ending_children():
    main()
