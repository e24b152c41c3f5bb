"""Hosts that are network namespaces on one switch, and a standalone Spark cluster on them.

Use it in user, network and mount namespaces of the process's own.
"""

import contextlib
import os
import subprocess

import psutil
from processes import eventually

HOSTS = {"driver": "10.9.0.2", "shards": "10.9.0.3", "first": "10.9.0.4", "second": "10.9.0.5"}
SWITCH = "10.9.0.1"


def run(line):
    return subprocess.check_output(line.split(), text=True, timeout=30)


def wire(rate):
    """Limits each host's link in both directions."""
    run("mount -t tmpfs none /run")
    run("ip link add switch up type bridge")
    run(f"ip address add {SWITCH}/24 dev switch")
    for host, address in HOSTS.items():
        run(f"ip netns add {host}")
        run(f"ip link add {host} up master switch type veth peer name eth0 netns {host}")
        run(f"ip -n {host} address add {address}/24 dev eth0")
        for link in "lo", "eth0":
            run(f"ip -n {host} link set {link} up")
        for end in f"qdisc add dev {host}", f"-n {host} qdisc add dev eth0":
            run(f"tc {end} root tbf rate {rate} burst 512kb latency 100ms")


def start(host, *command):
    environment = os.environ | {"SPARK_LOCAL_IP": HOSTS[host], "SPARK_LOCAL_HOSTNAME": HOSTS[host]}
    return subprocess.Popen(["ip", "netns", "exec", host, *command], env=environment)


def start_spark(folder):
    """Gives "first" and "second" a worker of one core each, and returns the master's address."""
    os.environ["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"
    start("driver", "spark-class", "org.apache.spark.deploy.master.Master")
    eventually(lambda: run("ss -N driver -Hltn sport = :7077"), seconds=100)
    master = f"spark://{HOSTS['driver']}:7077"
    for host in "first", "second":
        flags = ["--cores", "1", "--memory", "1g", "--work-dir", folder / host]
        start(host, "spark-class", "org.apache.spark.deploy.worker.Worker", *flags, master)
    return master


@contextlib.contextmanager
def ending_children():
    try:
        yield
    finally:
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
