"""Containers as an orchestrator runs them: each with its own network, host name and name server, and
nothing but variables and mounted files to configure it. The name server is a mock."""
import os
import socket
import socketserver
import struct
import subprocess
import threading
from itertools import count

from harness import BUILD, Broker
from support import Api, TIMEOUT, unique

GATEWAY = "10.99.0.254"
TOOLS = ["rabbitmqctl", "rabbitmq-diagnostics", "rabbitmq-plugins", "rabbitmq-queues", "rabbitmq-upgrade"]
ENTER = ('hostname "$1" && mount --bind "$2/hosts" /etc/hosts && mount --bind "$2/resolv.conf" /etc/resolv.conf '
         '&& shift 2 && exec "$@"')
TYPE_A, TYPE_PTR, SERVER_FAILURE, NO_SUCH_NAME = 1, 12, 2, 3


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class NameServer(socketserver.UDPServer):
    """Answers for `hosts`, forwards and in reverse, and gives `service` the addresses of them all."""

    def __init__(self):
        super().__init__((GATEWAY, 53), None)
        self.hosts, self.service, self.is_failing = {}, None, False
        self.was_asked, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def records(self, name):
        for host, address in list(self.hosts.items()):
            if name in (host, self.service):
                yield TYPE_A, socket.inet_aton(address)
            if name == ".".join(reversed(address.split("."))) + ".in-addr.arpa":
                yield TYPE_PTR, b"".join(bytes([len(label)]) + label.encode() for label in host.split(".")) + b"\0"

    def finish_request(self, request, client_address):
        self.was_asked.set()
        self.may_answer.wait()
        query, labels, at = request[0], [], 12
        while query[at]:
            labels.append(query[at + 1:at + 1 + query[at]].decode())
            at += 1 + query[at]
        records = [] if self.is_failing else list(self.records(".".join(labels)))
        answers = [struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(data)) + data
                   for kind, data in records if kind == int.from_bytes(query[at + 1:at + 3], "big")]
        code = SERVER_FAILURE if self.is_failing else 0 if records else NO_SUCH_NAME
        head = query[:2] + struct.pack("!5H", 0x8580 | code, 1, len(answers), 0, 0)
        self.socket.sendto(head + query[12:at + 5] + b"".join(answers), client_address)

    def close(self):
        self.may_answer.set()
        self.shutdown()
        self.server_close()


class Container(Broker):
    """`files` are those of /etc/rabbitmq, which $SYS_PREFIX moves into the container's directory."""

    def __init__(self, site, host_name, env, files, login):
        super().__init__(site.directory / host_name.split(".")[0])
        self.site, self.host_name, self.login = site, host_name, login
        self.name, self.port, self.http_port, self.namespace = f"rabbit@{host_name}", 5672, 15672, None
        self.volume, tools = self.directory / "volume", self.directory / "bin"
        self.volume.mkdir()
        tools.mkdir()
        for tool in TOOLS:
            (tools / tool).symlink_to(BUILD / "coneyctl")
        for name, text in files.items():
            (path := self.directory / "etc/rabbitmq" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        image = {"PATH": f"{tools}:{os.environ['PATH']}", "HOME": str(self.directory),
                 "SYS_PREFIX": str(self.directory), "RABBITMQ_MNESIA_BASE": str(self.volume),
                 "RABBITMQ_NODENAME": "rabbit"}
        self.env = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")} | image | env

    @property
    def http(self):
        return Api(self.http_url, self.login)

    def client(self, vhost="/"):
        return self.connect(vhost, self.login)

    def schedule(self, announce=True):
        """Gives it a network, at an address that it never had."""
        self.namespace, number = unique("coney"), next(self.site.numbers)
        self.host = f"10.99.0.{number}"
        ip(f"netns add {self.namespace}")
        ip(f"link add port{number} up master hub type veth peer name eth0 netns {self.namespace}")
        for command in (f"address add {self.host}/24 dev eth0", "link set eth0 up", "link set lo up"):
            ip(f"-n {self.namespace} {command}")
        short_name = self.host_name.split(".")[0]
        (self.directory / "hosts").write_text(f"127.0.0.1 localhost\n{self.host} {self.host_name} {short_name}\n")
        (self.directory / "resolv.conf").write_text(f"nameserver {GATEWAY}\noptions timeout:30\n")
        self.wrapper = ["ip", "netns", "exec", self.namespace, "unshare", "--uts", "--mount", "sh", "-c", ENTER, "sh",
                        short_name, self.directory]
        return self.announce() if announce else self

    def announce(self):
        self.site.names.hosts[self.host_name] = self.host
        return self

    def launch(self):
        if self.namespace is None:
            self.schedule()
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen([*self.wrapper, self.program], stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log, env=self.env, start_new_session=True)
        return self

    def exec(self, script):
        """Runs a probe or a hook, which must succeed, and returns its output."""
        done = subprocess.run([*self.wrapper, "bash", "-ec", script], env=self.env, capture_output=True, text=True,
                              timeout=2 * TIMEOUT)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def delete(self):
        """Stops it, and takes its name and address away. Its volume stays."""
        try:
            if self.process is not None:
                self.stop()
        finally:
            self.site.names.hosts.pop(self.host_name, None)
            if self.namespace is not None:
                ip(f"netns delete {self.namespace}")
            self.namespace = None


class Site:
    def __init__(self, directory, cleanup):
        self.directory, self.cleanup, self.numbers, self.names = directory, cleanup, count(1), NameServer()
        ip("link set hub address 02:00:00:00:00:fe")  # or it changes as containers come and go
        cleanup.callback(self.names.close)

    def add(self, host_name, env, files, login):
        container = Container(self, host_name, env, files, login)
        self.cleanup.callback(lambda: print(f"--- {host_name}\n{container.log_tail()}"))
        self.cleanup.callback(container.close)
        self.cleanup.callback(container.delete)
        return container
