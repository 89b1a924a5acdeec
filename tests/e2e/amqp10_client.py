"""A client of AMQP 1.0 on Qpid Proton's engine, which moves bytes only when a test waits."""
import select
import socket
import ssl
import time
from collections import deque
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from urllib.parse import quote

import proton
import pytest
from proton import Delivery, Described, Endpoint, Link, Message, symbol

from harness import GUEST
from support import QUIET, TIMEOUT, unique

ACCEPTED, REJECTED, RELEASED, MODIFIED = Delivery.ACCEPTED, Delivery.REJECTED, Delivery.RELEASED, Delivery.MODIFIED


class Ended(Exception):
    """The broker ended something; the arguments are its scope, the error's condition and its description."""


@contextmanager
def ends(scope, condition, text="*"):
    """Expects the broker to end a link, session or connection; * in the description matches anything."""
    with pytest.raises(Ended) as caught:
        yield
    assert caught.value.args[:2] == (scope, condition)
    assert fnmatchcase(caught.value.args[2], text)


def message(body, **fields):
    """Text and bytes become one data section, as they do in RabbitMQ's own clients."""
    return Message(body=body.encode() if isinstance(body, str) else body, inferred=True, **fields)


def annotations(values):
    return {symbol(key): value for key, value in values.items()}


def texts(deliveries):
    return [delivery.text for delivery in deliveries]


def queue_address(name):
    return "/queues/" + quote(name, safe="")


class Received:
    def __init__(self, peer, delivery, encoded):
        self.peer, self.delivery, self.encoded, self.message = peer, delivery, encoded, Message()
        self.message.decode(encoded)
        self.annotations = self.message.annotations or {}

    @property
    def text(self):
        return bytes(self.message.body).decode()

    def settle(self, outcome=ACCEPTED, failed=False, undeliverable=False, changes=None):
        state = self.delivery.local
        state.failed, state.undeliverable, state.annotations = failed, undeliverable, changes and annotations(changes)
        self.delivery.update(outcome)
        self.delivery.settle()
        self.peer.pump(0)


class Sender:
    def __init__(self, peer, link):
        self.peer, self.link = peer, link

    def start(self, item):
        """Transfers text, a message or its encoding as soon as there is credit."""
        item = message(item) if isinstance(item, str) else item
        self.peer.wait(lambda: self.link.credit > 0, self.link)
        delivery = self.link.delivery(unique("tag"))
        self.link.stream(item.encode() if isinstance(item, Message) else item)
        self.link.advance()
        if self.link.snd_settle_mode == Link.SND_SETTLED:
            delivery.settle()
        self.peer.pump(0)
        return delivery

    def outcome(self, item):
        """Sends, and returns the state in which the broker settled."""
        delivery = self.start(item)
        self.peer.wait(lambda: delivery.settled, self.link)
        return delivery.remote

    def send(self, *items):
        for item in items:
            assert self.outcome(item).type == ACCEPTED


class Receiver:
    def __init__(self, peer, link):
        self.peer, self.link, self.arrived, self.parts = peer, link, deque(), []

    def collect(self):
        while delivery := self.link.current:
            self.parts.append(self.link.recv(delivery.pending) or b"")
            if delivery.partial:
                break
            self.link.advance()
            self.arrived.append(Received(self.peer, delivery, b"".join(self.parts)))
            self.parts = []
        return len(self.arrived)

    def take(self, count):
        self.peer.wait(lambda: self.collect() >= count, self.link)
        return [self.arrived.popleft() for _ in range(count)]

    def next(self):
        return self.take(1)[0]

    def is_idle(self):
        self.peer.sleep(QUIET)
        return not self.collect()

    def drain(self, credit):
        """Offers credit for what is there now, and returns that once the broker has used up the rest."""
        self.link.drain(credit)
        self.peer.wait(lambda: not self.link.draining(), self.link)
        return self.take(self.collect())

    def detach(self):
        self.link.close()
        self.peer.wait(lambda: self.link.state & Endpoint.REMOTE_CLOSED)

    def filters_in_force(self):
        data = self.link.remote_source.filter
        data.rewind()
        return set(data.get_object()) if data.next() else set()


class Peer:
    """One connection with one session, on Proton's engine. Bytes move only inside pump()."""

    def __init__(self, broker, vhost=None, login=GUEST, mechanism="PLAIN", tls=None, **transport_settings):
        self.socket = socket.create_connection((broker.host, broker.tls_port if tls else broker.port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.connection, self.transport = proton.Connection(), proton.Transport()
        self.connection.container = unique("container")
        self.connection.hostname = f"vhost:{vhost}" if vhost else broker.host
        if mechanism == "PLAIN":
            self.connection.user, self.connection.password = login
        self.transport.sasl().allow_insecure_mechs = True
        self.transport.sasl().allowed_mechs(mechanism)
        for name, value in transport_settings.items():
            setattr(self.transport, name, value)
        self.transport.bind(self.connection)
        self.connection.open()
        self.session = self.connection.session()
        self.session.open()

    def pump(self, seconds):
        self.transport.tick(time.monotonic())
        with suppress(ConnectionError):
            while (pending := self.transport.pending()) > 0:
                self.transport.pop(self.socket.send(self.transport.peek(pending)))
        is_decrypted = isinstance(self.socket, ssl.SSLSocket) and self.socket.pending()
        if self.transport.capacity() > 0 and (is_decrypted or select.select([self.socket], [], [], seconds)[0]):
            data = b""
            with suppress(ConnectionError):
                data = self.socket.recv(self.transport.capacity())
            self.transport.push(data) if data else self.transport.close_tail()

    def wait(self, done, link=None):
        deadline = time.monotonic() + TIMEOUT
        while not done():
            for scope, endpoint in ("link", link), ("session", self.session), ("connection", self.connection):
                if endpoint is not None and endpoint.state & Endpoint.REMOTE_CLOSED:
                    error = endpoint.remote_condition
                    raise Ended(scope, error and error.name, error and error.description or "")
            if error := self.transport.condition:
                raise Ended("transport", error.name, error.description)
            assert time.monotonic() < deadline, "the broker did not answer"
            self.pump(0.05)

    def sleep(self, seconds):
        until = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() > until)

    def attach(self, link, settled, properties):
        link.snd_settle_mode = Link.SND_SETTLED if settled else Link.SND_UNSETTLED
        link.properties = properties and annotations(properties)
        link.open()
        # A refusal is an attach without the broker's terminus, and then a detach with the error.
        terminus = link.remote_target if link.is_sender else link.remote_source
        self.wait(lambda: terminus.type != proton.Terminus.UNSPECIFIED, link)
        return link

    def sender(self, address, settled=False, name=None, source=None, properties=None):
        link = self.session.sender(name or unique("sender"))
        link.source.address, link.target.address = source, address
        return Sender(self, self.attach(link, settled, properties))

    def receiver(self, address, credit=100, settled=False, name=None, target=None, properties=None, filters=None,
                 dynamic=None):
        link = self.session.receiver(name or unique("receiver"))
        link.source.address, link.target.address = address, target
        if filters:
            link.source.filter.put_dict(annotations(filters))
        if dynamic:
            link.source.dynamic, link.source.expiry_policy = True, proton.Terminus.EXPIRE_WITH_LINK
            link.source.capabilities.put_object(proton.Array(proton.UNDESCRIBED, proton.Data.SYMBOL, symbol(dynamic)))
        self.attach(link, settled, properties).flow(credit)
        self.pump(0)
        return Receiver(self, link)

    def to(self, queue, **options):
        return self.sender(queue_address(queue), **options)

    def read(self, queue, credit=100, **options):
        return self.receiver(queue_address(queue), credit, **options)

    def close(self):
        self.connection.close()
        with suppress(Ended):
            self.wait(lambda: self.connection.state & Endpoint.REMOTE_CLOSED)
        self.socket.close()


class Management:
    """HTTP over AMQP, on a pair of links with one name."""

    def __init__(self, peer):
        pair = {"name": "management-link-pair", "settled": True, "properties": {"paired": True}}
        self.requests = peer.sender("/management", source="/management", **pair)
        self.responses = peer.receiver("/management", target="/management", **pair)

    def __call__(self, method, path, body=None):
        """Returns the status and the body of the response."""
        request = Message(id=unique("request"), address=path, subject=method, reply_to="$me", body=body)
        # Proton leaves out a body of None, where an amqp-value section that holds null is required.
        self.requests.start(request.encode() + (b"\x00\x53\x77\x40" if body is None else b""))
        response = self.responses.next().message
        assert response.correlation_id == request.id
        return int(response.subject), response.body


def described(name, value):
    return {name: Described(symbol(name), value)}


def starting_at(offset):
    return described("rabbitmq:stream-offset-spec", offset)


def sql(expression):
    return {"sql-filter": Described(symbol("amqp:sql-filter"), expression)}


@contextmanager
def dialler(broker):
    """Gives a function that opens connections, to `broker` or another node, and then closes them."""
    with ExitStack() as opened:
        def open_peer(node=None, **options):
            peer = Peer(node or broker, **options)
            opened.callback(peer.close)
            peer.wait(lambda: peer.session.state & Endpoint.REMOTE_ACTIVE)
            return peer

        yield open_peer
