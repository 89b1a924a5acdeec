"""STOMP clients and the fixtures of their tests: stomp.py for sessions, and bare sockets for other bytes."""
import queue as queues
import socket
import time
from contextlib import ExitStack, closing

import pytest
import stomp
import websocket
from stomp.utils import parse_frame

from conftest import scratch
from harness import Broker
from support import QUIET, TIMEOUT, unique

VERSIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}
CONNECT = "CONNECT\naccept-version:1.2\nlogin:guest\npasscode:guest\n"


def dashed(headers):
    return {name.replace("_", "-"): str(value) for name, value in headers.items()}


def texts(frames):
    return [frame.body.decode() for frame in frames]


class Session(stomp.ConnectionListener):
    """One connection. Headers are keyword arguments, with underscores for dashes."""

    def __init__(self, node, version="1.2", login=("guest", "guest"), host="/"):
        self.version, self.messages, self.answers = version, queues.Queue(), queues.Queue()
        self.on_message = self.messages.put
        self.on_connected = self.on_receipt = self.on_error = self.answers.put
        options = {} if version == "1.0" else {"vhost": host}
        self.connection = VERSIONS[version]([(node.host, node.port_of("stomp"))], auto_decode=False,
                                            reconnect_attempts_max=1, **options)
        self.connection.set_listener("test", self)
        self.connection.connect(*login)
        self.greeting = self.answers.get(timeout=TIMEOUT)

    def attempt(self, command, body="", **headers):
        """Sends a frame that asks for a receipt, and returns the next RECEIPT or ERROR."""
        self.receipt = unique("receipt")
        length = {"content-length": len(body)} if isinstance(body, bytes) else {}
        self.connection.send_frame(command, dashed(headers) | length | {"receipt": self.receipt}, body)
        return self.answers.get(timeout=TIMEOUT)

    def do(self, command, body="", **headers):
        answer = self.attempt(command, body, **headers)
        assert (answer.cmd, answer.headers.get("receipt-id")) == ("RECEIPT", self.receipt), answer.body

    def refusal(self, command, body="", **headers):
        """Sends a frame that must be answered with an ERROR, and returns that one's summary."""
        answer = self.attempt(command, body, **headers)
        assert answer.cmd == "ERROR"
        return answer.headers["message"]

    def send(self, destination, *messages, **headers):
        for body in messages:
            self.do("SEND", body, destination=destination, **headers)

    def subscribe(self, destination, **headers):
        self.do("SUBSCRIBE", destination=destination, **{"id": unique("subscription")} | headers)
        return self

    def settle(self, command, message, **headers):
        """Sends ACK or NACK, naming the message as this version does."""
        if self.version == "1.2":
            self.do(command, id=message.headers["ack"], **headers)
        else:
            self.do(command, **{name: message.headers[name] for name in ("message-id", "subscription")} | headers)

    def take(self, count):
        return [self.messages.get(timeout=TIMEOUT) for _ in range(count)]

    def next(self):
        return self.take(1)[0]

    def is_idle(self):
        time.sleep(QUIET)
        return self.messages.empty()

    def close(self):
        self.connection.transport.disconnect_socket()


class Wire:
    """A bare socket, for bytes that no client library would write."""

    def __init__(self, node, tls=None):
        self.socket = socket.create_connection((node.host, node.port_of("stomp", tls is not None)), TIMEOUT)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.input = self.socket.makefile("rb")

    def send(self, text):
        self.socket.sendall(text.encode() if isinstance(text, str) else text)
        return self

    def raw_frame(self):
        data = bytearray()
        while not data.endswith(b"\0"):
            data += self.input.read(1) or pytest.fail(f"the connection ended after {data}")
        return bytes(data.lstrip(b"\r\n")[:-1])

    def frame(self):
        return parse_frame(self.raw_frame())

    def log_in(self, greeting=CONNECT):
        assert self.send(f"{greeting}\n\0").frame().cmd == "CONNECTED"
        return self

    def has_ended(self):
        return self.input.read().strip() == b""

    def close(self):
        self.input.close()
        self.socket.close()


def open_websocket(node, tls=None, path="/ws", **options):
    url = f"{'wss' if tls else 'ws'}://{node.host}:{node.port_of('web_stomp', tls is not None)}{path}"
    return websocket.create_connection(url, TIMEOUT, http_no_proxy=["*"], sslopt={"context": tls}, **options)


@pytest.fixture(scope="module")
def stomp_broker():
    with scratch(Broker) as node:
        yield node.serve("stomp", "web_stomp")


@pytest.fixture
def broker(stomp_broker):
    yield stomp_broker if stomp_broker.process else stomp_broker.start()
    stomp_broker.check()


def opener(kind):
    @pytest.fixture
    def fixture(broker):
        with ExitStack() as stack:
            yield lambda *arguments, node=broker, **options: stack.enter_context(
                closing(kind(node, *arguments, **options)))

    return fixture


session, dial, browse = opener(Session), opener(Wire), opener(open_websocket)


@pytest.fixture
def name(amqp):
    """A name for a topic, or for a queue that is deleted afterwards."""
    amqp.queues.append(unique("name"))
    return amqp.queues[-1]


# For a test file's globals. As a plugin, they would replace `broker` in every file.
FIXTURES = {key: globals()[key] for key in ("stomp_broker", "broker", "session", "dial", "browse", "name")}
