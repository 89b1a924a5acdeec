"""The broker under test, on the standard ports of a network namespace of its own."""
import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

BUILD = Path(os.environ.get("CONEY_BUILD") or Path(__file__).parents[2] / "build").resolve()
CLONE_NEWNET = 0x40000000


def isolate():
    """Moves this process to where the standard ports are free and nothing else can be reached."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        sys.exit(f"cannot make a network namespace, which takes root: {os.strerror(ctypes.get_errno())}")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def is_serving():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", 5672)) == 0


class Broker:
    def __init__(self, home, conf=""):
        self.conf = home / "rabbitmq.conf"
        self.conf.write_text(conf)
        self.data, self.log = home / "data", home / "broker.log"
        self.ctl = [str(BUILD / "coneyctl"), "--data-dir", str(self.data)]
        self.process = None

    def is_alive(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        if self.is_alive():
            return
        with open(self.log, "a") as log:
            self.process = subprocess.Popen([BUILD / "coney", "--data-dir", self.data, "--config", self.conf],
                                            stdout=log, stderr=log)
        deadline = time.monotonic() + 60
        while not is_serving():
            if not self.is_alive() or time.monotonic() > deadline:
                sys.exit(f"the broker did not start: {self.output()[-500:]}")
            time.sleep(0.002)

    def stop(self, how=signal.SIGTERM):
        if self.is_alive():
            self.process.send_signal(how)
            self.process.wait()

    def output(self):
        return self.log.read_text(errors="replace")
