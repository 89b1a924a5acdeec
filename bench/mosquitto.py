"""Debian's Mosquitto, against which the MQTT rows are measured too."""
import os
import subprocess
import tempfile
from pathlib import Path

from brokers import BenchError, Broker, Node

PACKAGES = ("mosquitto", "libcjson1", "libdlt2", "libmosquitto1", "libwrap0")


def unpack_mosquitto() -> Path:
    """Returns the root of the packages' files. Installing them would start a server."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "coney-mosquitto"
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            done = subprocess.run(["apt-get", "-qq", "download", *PACKAGES], cwd=scratch, capture_output=True,
                                  text=True)
            if done.returncode:
                raise BenchError(f"cannot download Debian 12's Mosquitto: {done.stderr.strip()}")
            for package in Path(scratch).glob("*.deb"):
                subprocess.run(["dpkg-deb", "-x", package, Path(scratch, "root")], check=True)
            Path(scratch, "root").rename(root)
    return root


class Mosquitto(Broker):
    """One node that drops nothing, with 1,000 messages in flight."""

    title = "Mosquitto"

    def __init__(self, directory: Path, nodes: int, tls: bool) -> None:
        super().__init__(directory, nodes, tls)
        self.root = unpack_mosquitto()

    def _command(self, node: Node) -> list[str]:
        (node.home / "mosquitto.conf").write_text(
            f"listener {self.protocol_ports[0]} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
            "max_inflight_messages 1000\nmax_queued_messages 0\nlog_type error\n")
        return [str(self.root / "usr/sbin/mosquitto"), "-c", "mosquitto.conf"]

    def _environment(self, node: Node) -> dict[str, str]:
        return os.environ | {"LD_LIBRARY_PATH": ":".join(map(str, self.root.glob("usr/lib/*-linux-*")))}

    def _client_port(self, node: Node) -> int:
        return self.protocol_ports[0]

    def _cluster_settings(self) -> dict[str, object]:
        return {}

    def _pid(self, node: Node) -> int:
        assert node.process
        return node.process.pid
