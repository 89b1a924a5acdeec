"""Work that could hold up the loop, and what a light client and the cluster notice of it."""
import json
import selectors
import socket
import ssl
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack

from brokers import TIMEOUT_SECONDS, BenchError
from trial import Trial

OPEN_OK = struct.pack(">HH", 10, 41)


def definitions(count: int) -> bytes:
    """A vhost `large` with that many queues, not in the order of their names, and a binding for each."""
    names = [f"q{number * 7919 % count}" for number in range(count)]
    return json.dumps({
        "vhosts": [{"name": "large"}],
        "permissions": [{"vhost": "large", "user": "guest", "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{"vhost": "large", "name": name, "durable": True} for name in names],
        "bindings": [{"vhost": "large", "source": "amq.direct", "destination": name, "destination_type": "queue",
                      "routing_key": name} for name in names]}).encode()


def login() -> bytes:
    """The protocol header, start-ok, tune-ok and open, which need not wait for their prompts."""
    methods = [struct.pack(">HHI", 10, 11, 0) + b"\5PLAIN\0\0\0\x0c\0guest\0guest\5en_US",
               struct.pack(">HHHIH", 10, 31, 1, 131072, 0), struct.pack(">HH", 10, 40) + b"\1/\0\0"]
    return b"AMQP\0\0\x09\1" + b"".join(struct.pack(">BHI", 1, 0, len(body)) + body + b"\xce" for body in methods)


def is_logged_in(client: ssl.SSLSocket) -> bool:
    try:
        if client.version() is None:
            client.do_handshake()
            client.sendall(login())
        while received := client.recv(4096):
            if OPEN_OK in received:
                return True
    except ssl.SSLWantReadError:
        return False
    except OSError as error:
        raise BenchError(f"a client could not log in: {error}") from None
    raise BenchError("the broker closed a client that was logging in")


def connect_at_once(port: int, count: int) -> None:
    """Starts every handshake before it finishes any."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with ExitStack() as stack, selectors.DefaultSelector() as waiting:
        clients = [stack.enter_context(context.wrap_socket(socket.create_connection(("127.0.0.1", port)),
                                                           do_handshake_on_connect=False)) for _ in range(count)]
        for client in clients:
            client.setblocking(False)
            if not is_logged_in(client):
                waiting.register(client, selectors.EVENT_READ, client)
        while waiting.get_map():
            if not (ready := waiting.select(TIMEOUT_SECONDS)):
                raise BenchError("the broker did not answer a client that was logging in")
            for key, _ in ready:
                if is_logged_in(key.data):
                    waiting.unregister(key.fileobj)


def chores(trial: Trial) -> list[Callable[[], object]]:
    """In the order of the figures of the `stalls` row."""
    broker, messages, document = trial.broker, trial.scaled(100_000), definitions(trial.scaled(100_000))

    def import_and_await_snapshot() -> None:
        broker.call("POST", "definitions", document)
        time.sleep(0.3)

    return [lambda: trial.run(f"--transaction {messages} --in-flight {messages} --messages {messages} --persistent"
                              " --size 500 --consumers 0"),
            import_and_await_snapshot,
            lambda: broker.call("PUT", "policies/large/all", b'{"pattern": "^q", "definition": {"max-length": 9}}'),
            lambda: broker.call("DELETE", "vhosts/large"),
            lambda: connect_at_once(broker.nodes[0].tls_port, trial.scaled(5_000))]


def start(trial: Trial) -> None:
    """One thread makes the handshakes of all the clients, and must not be hurried by the broker's deadline."""
    for node in trial.broker.nodes:
        with open(node.home / "rabbitmq.conf", "a") as file:
            file.write("handshake_timeout = 120000\n")
    trial.broker.start()


def measure_stalls(trial: Trial) -> list[float]:
    start(trial)
    return [trial.run_during("--rate 1000", chore)["latency_us"]["p99"] / 1e6 for chore in chores(trial)]


def measure_elections(trial: Trial) -> list[float]:
    def terms() -> int:
        return sum(max(replica["Term"] for replica in json.loads(trial.broker.call("GET", path)))
                   for path in ("cluster/status", "queues/quorum/%2F/led/status"))

    start(trial)
    led = "--queue led --queue-type quorum --persistent --confirms 1000"
    trial.run(f"{led} --messages 1")
    before = terms()
    for chore in chores(trial):
        trial.run_during(f"{led} --rate 100", chore)
    return [terms() - before]
