"""Real brokers and clusters, each on free loopback ports and in a directory of its own.

CONEY_BUILD names the build to test: build (the default), build/asan or build/tsan.
"""
import os
import re
import secrets
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pika

from support import TIMEOUT, Api, Client

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("CONEY_BUILD", "build")
SANITIZED = BUILD.name in ("asan", "tsan")
PROTOCOLS = ("mqtt", "stomp", "stream", "web_mqtt", "web_stomp")
GUEST = ("guest", "guest")
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")


class Ports:
    """Free ports that stay ours until close(). Each is held bound but not listening, which lets a
    server with SO_REUSEADDR take it and keeps the kernel from giving it to anyone else."""

    def __init__(self):
        self.held = []

    def take(self):
        holder = socket.socket()
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.held.append(holder)
        return holder.getsockname()[1]

    def close(self):
        for holder in self.held:
            holder.close()


def is_listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def run_program(name, *arguments, **options):
    """Runs one of the built programs to its end."""
    options = {"capture_output": True, "text": True, "timeout": 2 * TIMEOUT} | options
    done = subprocess.run([BUILD / name, *map(str, arguments)], **options)
    assert not SANITIZER_REPORT.search(str(done.stderr)), done.stderr
    return done


class Broker:
    """One node. `conf` is its rabbitmq.conf as a dict, written anew at each start; None drops a key.
    `wrapper` is a command to run it under, such as strace or prlimit."""

    def __init__(self, directory, conf=None, name="coney@localhost", wrapper=(), env=None):
        self.directory, self.name, self.wrapper, self.env = Path(directory), name, list(wrapper), env or {}
        self.directory.mkdir(parents=True, exist_ok=True)
        self.data_dir, self.conf_file = self.directory / "data", self.directory / "rabbitmq.conf"
        self.log_file = self.directory / "log"
        self.log_file.touch()
        self.ports = Ports()
        self.host = "127.0.0.1"
        self.port, self.http_port, self.metrics_port, self.peer_port = (self.ports.take() for _ in range(4))
        self.conf = {
            "listeners.tcp.1": f"{self.host}:{self.port}",
            "management.tcp.ip": self.host, "management.tcp.port": self.http_port,
            "prometheus.tcp.ip": self.host, "prometheus.tcp.port": self.metrics_port,
            "distribution.listener.interface": self.host,
        } | (conf or {})
        self.protocol_ports = {}
        self.program, self.process, self.clients = BUILD / "coney", None, []

    def serve(self, *protocols, tls=False):
        """Before a start, gives each of these PROTOCOLS a port, which port_of() then returns."""
        for protocol in protocols:
            assert protocol in PROTOCOLS
            port = self.protocol_ports[protocol, tls] = self.ports.take()
            transport = "ssl" if tls else "tcp"
            if protocol.startswith("web_"):
                self.conf |= {f"{protocol}.{transport}.ip": self.host, f"{protocol}.{transport}.port": port}
            else:
                self.conf[f"{protocol}.listeners.{transport}.1"] = f"{self.host}:{port}"
        return self

    def add_conf(self, text):
        """Before a start, adds settings as the text of a file."""
        (self.directory / "conf.d").mkdir()
        (self.directory / "conf.d/more.conf").write_text(text)
        return self

    def port_of(self, protocol, tls=False):
        return self.protocol_ports[protocol, tls]

    # Talking to it

    @property
    def url(self):
        return f"amqp://guest:guest@{self.host}:{self.port}/"

    @property
    def http_url(self):
        return f"http://{self.host}:{self.http_port}"

    @property
    def metrics_url(self):
        return f"http://{self.host}:{self.metrics_port}/metrics"

    @property
    def http(self):
        return Api(self.http_url, GUEST)

    def parameters(self, vhost="/", login=GUEST, **options):
        """For pika; `options` are those of its ConnectionParameters."""
        return pika.ConnectionParameters(**{"host": self.host, "port": self.port, "virtual_host": vhost,
                                            "credentials": pika.PlainCredentials(*login)} | options)

    def connect(self, vhost="/", login=GUEST, **options):
        """A support.Client, which is closed with the broker."""
        self.clients.append(Client(self.parameters(vhost, login, **options)))
        return self.clients[-1]

    def try_ctl(self, *arguments, **options):
        return run_program("coneyctl", "--data-dir", self.data_dir, *arguments, **options)

    def ctl(self, *arguments, **options):
        """Runs a coneyctl command, which must succeed, and returns its output."""
        done = self.try_ctl(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def log(self):
        """All that it has logged, over every restart."""
        return self.log_file.read_text(errors="replace")

    def resident_mb(self):
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    # Starting and ending it

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def launch(self):
        """Starts the process without waiting for it to serve."""
        assert self.process is None, f"{self.name} was already started"
        values = {key: str(value).lower() if isinstance(value, bool) else value for key, value in self.conf.items()}
        self.conf_file.write_text("".join(f"{key} = {value}\n" for key, value in values.items() if value is not None))
        command = [self.program, "--config", self.conf_file, "--data-dir", self.data_dir, "--node", self.name]
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen([*self.wrapper, *command], stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log, env=os.environ | self.env, start_new_session=True)
        return self

    def await_serving(self):
        deadline = time.monotonic() + TIMEOUT
        while not is_listening(self.port, self.host):
            assert self.running and time.monotonic() < deadline, f"{self.name} did not start:\n{self.log_tail()}"
            time.sleep(0.005)
        return self

    def start(self):
        return self.launch().await_serving()

    def await_exit(self):
        """Waits for an exit that the test expects, and returns its status."""
        try:
            status = self.process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"{self.name} did not exit:\n{self.log_tail()}") from None
        self.process = None
        self.check()
        return status

    def fail_to_start(self):
        """Starts a broker that must refuse to run, and returns what it said."""
        before = len(self.log())
        assert self.launch().await_exit() > 0, self.log_tail()
        return self.log()[before:]

    def signal(self, number):
        self.check()
        os.killpg(self.process.pid, number)

    def stop(self):
        """A clean stop, which must succeed."""
        self.signal(signal.SIGCONT)
        self.signal(signal.SIGTERM)
        status = self.await_exit()
        assert status == 0, f"{self.name} stopped with status {status}:\n{self.log_tail()}"

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()
        self.process = None

    def restart(self, kill=False):
        self.kill() if kill else self.stop()
        return self.start()

    def freeze(self):
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def check(self):
        """Fails if the process ended by itself, or a sanitizer has reported."""
        if self.process is not None and not self.running:
            status, self.process = self.process.returncode, None
            raise AssertionError(f"{self.name} died with status {status}:\n{self.log_tail()}")
        if self.process is None and (report := SANITIZER_REPORT.search(log := self.log())):
            raise AssertionError(f"{self.name}: {log[report.start():][:8000]}")

    def log_tail(self):
        return self.log()[-8000:]

    def close(self):
        """Stops it if it runs. Clients stay open until then, so every test checks shutdown too."""
        try:
            if self.process is not None:
                self.stop()
        finally:
            for client in self.clients:
                client.close()
            self.ports.close()


class Cluster:
    """Nodes a@localhost, b@localhost and so on, as a sequence of Brokers."""

    def __init__(self, directory, size=3, conf=None):
        self.directory, self.conf, self.nodes = Path(directory), conf or {}, []
        self.directory.mkdir(parents=True, exist_ok=True)
        self.secret_file = self.directory / "secret"
        self.secret_file.touch(0o600)
        self.secret_file.write_text(secrets.token_hex(32))
        for _ in range(size):
            self.add()
        for node in self:
            self.introduce(node)

    def __getitem__(self, index):
        return self.nodes[index]

    def __len__(self):
        return len(self.nodes)

    def add(self):
        """Another Broker, not started, whose configuration lists every node so far."""
        letter = chr(ord("a") + len(self.nodes))
        conf = {"cluster.secret_file": self.secret_file} | self.conf
        self.nodes.append(Broker(self.directory / letter, conf, f"{letter}@localhost"))
        self.introduce(self.nodes[-1])
        return self.nodes[-1]

    def introduce(self, node):
        """Lists every node in this node's configuration."""
        for number, peer in enumerate(self, 1):
            node.conf[f"cluster_formation.classic_config.nodes.{number}"] = f"{peer.name}:{peer.peer_port}"

    def serve(self, *protocols, tls=False):
        for node in self:
            node.serve(*protocols, tls=tls)
        return self

    def named(self, name):
        return next(node for node in self if node.name == name)

    def start(self):
        """Starts the nodes that are down, all at once, and waits until they serve."""
        for node in [node.launch() for node in self if node.process is None]:
            node.await_serving()
        return self

    def check(self):
        for node in self:
            node.check()

    def log_tail(self):
        return "\n".join(f"--- {node.name}\n{node.log_tail()}" for node in self)

    def close(self):
        with ExitStack() as closing:
            for node in self:
                closing.callback(node.close)
