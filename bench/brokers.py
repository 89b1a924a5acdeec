"""The brokers under measurement: each runs on loopback, on free ports, in a directory of its own."""
from __future__ import annotations

import base64
import ctypes
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

RABBITMQ_VERSION = "4.2.5"
TIMEOUT_SECONDS = 900


class BenchError(Exception):
    """A measurement that could not be made, with the reason in words."""


def wait_until(condition: Callable[[], bool], what: str, pause_seconds: float = 0.001) -> None:
    """Asks less often as time passes, so that a slow broker is not slowed further, and is timed to 1%."""
    began = time.monotonic()
    while not condition():
        waited = time.monotonic() - began
        if waited > TIMEOUT_SECONDS:
            raise BenchError(f"waited {TIMEOUT_SECONDS} s for {what}")
        time.sleep(max(pause_seconds, waited / 100))


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def fetch(method: str, url: str, body: bytes | None, timeout_seconds: int) -> bytes:
    headers = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode(),
               "Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, body, headers, method=method), timeout=timeout_seconds) as answer:
            return bytes(answer.read())
    except OSError as error:
        raise BenchError(f"{method} {url}: {error}") from None


def free_ports(count: int) -> list[int]:
    """Below the kernel's ephemeral range, so that no client takes one while its node is down."""
    ports: list[int] = []
    with ExitStack() as held:
        while len(ports) < count:
            port = 10000 + secrets.randbelow(20000)
            with suppress(OSError):
                held.enter_context(socket.socket()).bind(("127.0.0.1", port))
                ports.append(port)
    return ports


@dataclass
class Node:
    name: str
    home: Path
    amqp_port: int
    tls_port: int
    http_port: int
    metrics_port: int
    peer_port: int
    process: subprocess.Popen[bytes] | None = field(default=None, init=False)


class Broker(ABC):
    """One node or a cluster, with default settings but for its addresses."""

    title: str

    def __init__(self, directory: Path, nodes: int, tls: bool) -> None:
        self.directory = directory
        self.certificate = directory / "certificate.pem"
        self.tls = tls
        self.spare_port, *ports = free_ports(1 + 6 * nodes)
        self.protocol_ports, ports = ports[:nodes], ports[nodes:]
        self.serves_protocol = False
        self.plugins = ["rabbitmq_management", "rabbitmq_prometheus"]
        self.nodes = [Node(f"bench{i}@localhost", directory / str(i), *ports[i::nodes]) for i in range(nodes)]

    def serve(self, protocol: str, settings: dict[str, object] | None = None) -> str:
        """Before the start, gives each node a port for "mqtt", "stomp" or "stream", and these settings.
        Returns the generator's flags for the first."""
        self.serves_protocol = True
        self.plugins.append(f"rabbitmq_{protocol}")
        for node, port in zip(self.nodes, self.protocol_ports):
            lines = {f"{protocol}.listeners.tcp.1": f"127.0.0.1:{port}"} | (settings or {})
            with open(node.home / "rabbitmq.conf", "a") as file:
                file.writelines(f"{key} = {value}\n" for key, value in lines.items())
        return f"--protocol {protocol} --port {self.protocol_ports[0]}"

    def __enter__(self) -> Broker:
        if self.tls:
            self._make_certificate()
        for node in self.nodes:
            node.home.mkdir()
            (node.home / "rabbitmq.conf").write_text("".join(f"{k} = {v}\n" for k, v in self._settings(node).items()))
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def uri(self, node: int = 0) -> str:
        return f"{'amqps' if self.tls else 'amqp'}://guest:guest@127.0.0.1:{self._client_port(self.nodes[node])}/"

    def start(self) -> float:
        """Returns the seconds until every node accepted a connection."""
        began = time.monotonic()
        for node in self.nodes:
            with open(node.home / "output", "ab") as output:
                node.process = subprocess.Popen(self._command(node), env=self._environment(node), cwd=node.home,
                                                stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                                                start_new_session=True)
        wait_until(self._accepting, f"{self.title} to start")
        seconds = time.monotonic() - began
        if len(self.nodes) > 1:
            wait_until(self._clustered, f"{self.title}'s nodes to meet", pause_seconds=0.2)
        return seconds

    def kill(self) -> None:
        """Ends every node as `kill -9` does, and keeps its data."""
        for node in self.nodes:
            if node.process:
                with suppress(ProcessLookupError):
                    os.killpg(node.process.pid, signal.SIGKILL)
                node.process.wait()
                node.process = None
        wait_until(lambda: not any(accepts(node.amqp_port) for node in self.nodes), f"{self.title} to end")

    def signal(self, number: int) -> None:
        """To the first node."""
        os.kill(self._pid(self.nodes[0]), number)

    def call(self, method: str, path: str, body: bytes | None = None, timeout_seconds: int = TIMEOUT_SECONDS) -> bytes:
        """A route of the first node's API."""
        return fetch(method, f"http://127.0.0.1:{self.nodes[0].http_port}/api/{path}", body, timeout_seconds)

    def metrics(self) -> bytes:
        return fetch("GET", f"http://127.0.0.1:{self.nodes[0].metrics_port}/metrics", None, TIMEOUT_SECONDS)

    def resident_mb(self) -> float:
        pages = int(Path(f"/proc/{self._pid(self.nodes[0])}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    def processor_seconds(self) -> float:
        """Of all threads of the first node. /proc counts in ticks, which are too coarse for a light load."""
        clock = ctypes.c_int()
        if failure := ctypes.CDLL(None).clock_getcpuclockid(self._pid(self.nodes[0]), ctypes.byref(clock)):
            raise BenchError(f"cannot read {self.title}'s processor time: {os.strerror(failure)}")
        return time.clock_gettime(clock.value)

    def file_bytes(self, counter: str) -> int:
        """`rchar` or `wchar`, which leave out the sockets of a broker that uses recv and send."""
        counters = Path(f"/proc/{self._pid(self.nodes[0])}/io").read_text()
        return int(dict(re.findall(r"(\w+): (\d+)", counters))[counter])

    def disk_mb(self) -> float:
        blocks = 0
        for directory, _, names in os.walk(self.nodes[0].home / "data"):
            for name in names:
                with suppress(FileNotFoundError):
                    blocks += Path(directory, name).stat().st_blocks
        return blocks * 512 / 1e6

    def _accepting(self) -> bool:
        for node in self.nodes:
            if node.process is None or node.process.poll() is not None:
                raise BenchError(f"{self.title} ended:\n{(node.home / 'output').read_text(errors='replace')[-2000:]}")
        further = self.protocol_ports if self.serves_protocol else []
        return all(map(accepts, [*map(self._client_port, self.nodes), *further]))

    def _client_port(self, node: Node) -> int:
        return node.tls_port if self.tls else node.amqp_port

    def _clustered(self) -> bool:
        try:
            nodes = json.loads(self.call("GET", "nodes", timeout_seconds=10))
        except BenchError:
            return False
        return sum(bool(node.get("running")) for node in nodes) == len(self.nodes)

    def _make_certificate(self) -> None:
        subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost",
                        "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", self.directory / "key.pem",
                        "-out", self.certificate], check=True, capture_output=True)

    def _settings(self, node: Node) -> dict[str, object]:
        settings: dict[str, object] = {
            "listeners.tcp.1": f"127.0.0.1:{node.amqp_port}",
            "management.tcp.ip": "127.0.0.1",
            "management.tcp.port": node.http_port,
            "prometheus.tcp.ip": "127.0.0.1",
            "prometheus.tcp.port": node.metrics_port,
        }
        if self.tls:
            settings |= {
                "listeners.ssl.1": f"127.0.0.1:{node.tls_port}",
                "ssl_options.certfile": self.certificate,
                "ssl_options.keyfile": self.directory / "key.pem",
                "ssl_options.verify": "verify_none",
                "ssl_options.fail_if_no_peer_cert": "false",
            }
        return settings | self._cluster_settings() if len(self.nodes) > 1 else settings

    def _environment(self, node: Node) -> dict[str, str]:
        return dict(os.environ)

    @abstractmethod
    def _cluster_settings(self) -> dict[str, object]: ...

    @abstractmethod
    def _command(self, node: Node) -> list[str]: ...

    @abstractmethod
    def _pid(self, node: Node) -> int: ...


class Coney(Broker):
    title = "Coney"

    def __init__(self, program: Path, directory: Path, nodes: int, tls: bool) -> None:
        super().__init__(directory, nodes, tls)
        self.program = program
        self.secret = directory / "secret"
        self.secret.touch(0o600)
        self.secret.write_text(secrets.token_hex(32))

    def _cluster_settings(self) -> dict[str, object]:
        members = {f"cluster_formation.classic_config.nodes.{i}": f"{node.name}:{node.peer_port}"
                   for i, node in enumerate(self.nodes, 1)}
        return {"distribution.listener.interface": "127.0.0.1", "cluster.secret_file": self.secret, **members}

    def _command(self, node: Node) -> list[str]:
        return [str(self.program), "--config", "rabbitmq.conf", "--data-dir", "data", "--node", node.name]

    def _pid(self, node: Node) -> int:
        assert node.process
        return node.process.pid


def install_rabbitmq() -> Path:
    """Returns the directory of RabbitMQ's programs, installing them from conda-forge the first time."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = Path(os.environ.get("REFERENCE_PREFIX") or cache / f"rabbitmq-{RABBITMQ_VERSION}")
    if not (prefix / "bin/rabbitmq-server").exists():
        if not shutil.which("micromamba"):
            raise BenchError(f"RabbitMQ {RABBITMQ_VERSION} is not in {prefix}, and micromamba, which installs it there,"
                             " is not on the PATH. Install micromamba, or measure Coney alone with --only coney.")
        print(f"Installing RabbitMQ {RABBITMQ_VERSION} from conda-forge in {prefix}", flush=True)
        if subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge",
                           f"rabbitmq-server={RABBITMQ_VERSION}"]).returncode:
            raise BenchError("micromamba could not install RabbitMQ")
    return prefix / "bin"


class RabbitMQ(Broker):
    title = "RabbitMQ"

    def __init__(self, programs: Path, directory: Path, nodes: int, tls: bool) -> None:
        super().__init__(directory, nodes, tls)
        self.programs = programs

    def __enter__(self) -> Broker:
        super().__enter__()
        cookie = self.directory / ".erlang.cookie"
        cookie.write_text(secrets.token_hex(16))
        cookie.chmod(0o400)
        # Erlang would otherwise start its port mapper as a daemon that outlives the run.
        self.port_mapper = subprocess.Popen(
            [self.programs / "epmd", "-address", "127.0.0.1", "-port", str(self.spare_port)], stderr=subprocess.DEVNULL)
        wait_until(lambda: accepts(self.spare_port), "Erlang's port mapper")
        return self

    def start(self) -> float:
        (self.directory / "plugins").write_text(f"[{','.join(self.plugins)}].")
        return super().start()

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.port_mapper.kill()
        self.port_mapper.wait()

    def _cluster_settings(self) -> dict[str, object]:
        members = {f"cluster_formation.classic_config.nodes.{i}": node.name for i, node in enumerate(self.nodes, 1)}
        return {"cluster_formation.peer_discovery_backend": "classic_config", **members}

    def _command(self, node: Node) -> list[str]:
        return [str(self.programs / "rabbitmq-server")]

    def _environment(self, node: Node) -> dict[str, str]:
        return os.environ | {
            "PATH": f"{self.programs}:{os.environ['PATH']}",
            "HOME": str(self.directory),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self.spare_port),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": node.name,
            "RABBITMQ_DIST_PORT": str(node.peer_port),
            "RABBITMQ_CONFIG_FILE": str(node.home / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.directory / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(node.home / "data"),
            "RABBITMQ_LOG_BASE": str(node.home / "log"),
            "RABBITMQ_PID_FILE": str(node.home / "pid"),
        }

    def _pid(self, node: Node) -> int:
        """The Erlang machine's, not that of the script which starts it."""
        return int((node.home / "pid").read_text())
