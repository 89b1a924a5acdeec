"""Faults that users have reported against AMQP brokers, each turned into a test."""
import base64
import hashlib
import json
import socket
import time
import uuid

import pika
import pytest
import requests
from pika import spec

from harness import BUILD, GUEST, run_program
from support import TIMEOUT, bodies, closes_channel, eventually


@pytest.fixture
def connection(broker):
    with pika.BlockingConnection(broker.parameters()) as connection:
        yield connection


@pytest.fixture
def channel(connection):
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


@pytest.fixture
def queue(connection):
    """Declares durable queues under fresh names, and deletes them afterwards."""
    names = []

    def declare(arguments=None):
        names.append(fresh())
        connection.channel().queue_declare(names[-1], durable=True, arguments=arguments)
        return names[-1]
    yield declare
    for name in names:
        connection.channel().queue_delete(name)


def fresh():
    return f"report-{uuid.uuid4().hex}"


@pytest.fixture
def api(broker):
    def request(method, path, **options):
        return requests.request(method, f"{broker.http_url}/api/{path}", auth=GUEST, **options)
    return request


def take(channel, name, auto_ack=True):
    """The next message of a queue, as (method, properties, body), waiting for it if need be."""
    deadline = time.monotonic() + TIMEOUT
    while (message := channel.basic_get(name, auto_ack))[0] is None:
        assert time.monotonic() < deadline, f"nothing reached {name}"
        time.sleep(0.02)
    return message


def drain(channel, name):
    return list(iter(lambda: channel.basic_get(name, auto_ack=True)[2], None))


def test_topic_wildcards_count_words_exactly(channel, queue):
    """'#' stands for any number of words, even none; '*' for just one, even an empty one."""
    keys = ["", "eu", "eu.", "eu.shop", "eu..paid", "eu.shop.paid", "eu.shop.paid.card", "paid"]
    expected = {
        "eu.*.paid.#": ["eu..paid", "eu.shop.paid", "eu.shop.paid.card"],
        "eu.*": ["eu.", "eu.shop"],
        "*": ["eu", "paid"],
        "#.paid": ["eu..paid", "eu.shop.paid", "paid"],
        "eu.#.#.paid": ["eu..paid", "eu.shop.paid"],
        "eu.sh*": [],
        "#": keys,
    }
    exchange = fresh()
    channel.exchange_declare(exchange, "topic", auto_delete=True)
    queues = {pattern: queue() for pattern in expected}
    for pattern, name in queues.items():
        channel.queue_bind(name, exchange, pattern)
    for key in keys:
        channel.basic_publish(exchange, key, key.encode())
    assert {pattern: [body.decode() for body in drain(channel, name)]
            for pattern, name in queues.items()} == expected


def test_a_mangled_x_death_header_does_not_stop_dead_lettering(channel, queue):
    """Tools that replay dead letters send x-death back in whatever shape they stored it."""
    dead = queue()
    work = queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
    for mangled in ["flattened to text", 3, None, [], ["text", 1], {"count": 1}, [{}],
                    [{"queue": work, "reason": "rejected", "count": "many", "time": "noon"}]]:
        channel.basic_publish("", work, b"job", pika.BasicProperties(headers={"x-death": mangled}))
        channel.basic_reject(take(channel, work, auto_ack=False)[0].delivery_tag, requeue=False)
        _, properties, body = take(channel, dead)
        death = properties.headers["x-death"][0]
        assert (body, death["queue"], death["reason"], death["count"]) == (b"job", work, "rejected", 1)


def test_lifetimes_of_years_work_and_absurd_ones_are_refused(connection, channel, queue):
    """A lifetime must not wrap at 32 bits, and a nonsensical one costs only the channel."""
    wraps_to_one = 2**32 + 1
    by_queue, by_message = queue({"x-message-ttl": wraps_to_one}), queue()
    channel.basic_publish("", by_queue, b"kept")
    channel.basic_publish("", by_message, b"kept", pika.BasicProperties(expiration=str(wraps_to_one)))
    for absurd in [str(2**62), str(2**64 + 5), "-1", "1.5", "tomorrow", ""]:
        doomed = connection.channel()
        doomed.confirm_delivery()
        with pytest.raises(pika.exceptions.ChannelClosedByBroker) as refusal:
            doomed.basic_publish("", by_message, b"refused", pika.BasicProperties(expiration=absurd))
        assert refusal.value.reply_code == 406, absurd
    connection.sleep(0.2)
    assert drain(channel, by_queue) == drain(channel, by_message) == [b"kept"]


def test_a_message_may_be_all_headers_and_no_body(channel, queue):
    """No body frame follows a size of zero, whether delivered, fetched or returned."""
    properties = pika.BasicProperties(delivery_mode=2, headers={"status": "done"})
    for kind in ["classic", "quorum"]:
        name = queue({"x-queue-type": kind})
        for body in [b"", b"", b"last"]:
            channel.basic_publish("", name, body, properties)
        _, fetched, body = take(channel, name)
        assert (body, fetched.headers["status"]) == (b"", "done")
        deliveries = channel.consume(name, auto_ack=True, inactivity_timeout=5)
        assert [next(deliveries)[2], next(deliveries)[2]] == [b"", b"last"]
        channel.cancel()
    with pytest.raises(pika.exceptions.UnroutableError) as returned:
        channel.basic_publish("", fresh(), b"", properties, mandatory=True)
    assert returned.value.messages[0].body == b""


def test_redeclaring_compares_meaning_rather_than_the_whole_table(channel, queue):
    """Two services, or two versions of one, seldom send identical argument tables."""
    name = queue({"x-max-length": 10, "x-message-ttl": 60000, "x-team": "billing"})
    same = {"x-message-ttl": pika.compat.long(60000), "x-max-length": 10}
    for harmless in [{}, {"x-queue-type": "classic"}, {"x-team": "search"}, {"note": 1}]:
        channel.queue_declare(name, durable=True, arguments=same | harmless)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker) as refusal:
        channel.queue_declare(name, durable=True, arguments=same | {"x-max-length": 11})
    assert refusal.value.reply_code == 406
    assert "inequivalent arg 'x-max-length'" in refusal.value.reply_text


def test_frames_in_flight_when_a_channel_fails_are_discarded(broker, channel, queue):
    """A client goes on sending until it reads channel.close, and may be closing too."""
    name = queue()
    with socket.create_connection((broker.host, broker.port)) as wire, wire.makefile("rb") as stream:
        def send(number, *methods):
            for method in methods:
                wire.sendall(pika.frame.Method(number, method).marshal())
                if isinstance(method, spec.Basic.Publish):
                    wire.sendall(pika.frame.Header(number, 4, spec.BasicProperties()).marshal()
                                 + pika.frame.Body(number, b"late").marshal())

        def expect(kind):
            start = stream.read(7)
            assert len(start) == 7, "the broker hung up"
            _, frame = pika.frame.decode_frame(start + stream.read(int.from_bytes(start[3:], "big") + 1))
            assert isinstance(frame.method, kind), frame
            return frame.method

        wire.sendall(b"AMQP\0\0\x09\x01")
        expect(spec.Connection.Start)
        send(0, spec.Connection.StartOk({}, "PLAIN", "\0%s\0%s" % GUEST))
        tune = expect(spec.Connection.Tune)
        send(0, spec.Connection.TuneOk(tune.channel_max, tune.frame_max, 0),
             spec.Connection.Open("/"))
        expect(spec.Connection.OpenOk)
        for also_closing in [False, True]:
            send(1, spec.Channel.Open())
            expect(spec.Channel.OpenOk)
            send(1, spec.Queue.Declare(queue=fresh(), passive=True))
            close = expect(spec.Channel.Close)
            assert (close.reply_code, close.class_id, close.method_id) == (404, 50, 10)
            send(1, spec.Basic.Publish(exchange="", routing_key=name), spec.Basic.Ack(9), spec.Basic.Qos())
            if also_closing:
                send(1, spec.Channel.Close(200, "", 0, 0))
                expect(spec.Channel.CloseOk)
            send(1, spec.Channel.CloseOk())
        send(1, spec.Channel.Open())
        expect(spec.Channel.OpenOk)
    assert drain(channel, name) == []


def test_a_definitions_file_from_an_older_broker_imports(broker, api):
    """Such files give "undefined" as the default queue type, and user tags as one string."""
    name, salt = fresh(), b"\x00\xffab"
    hashed = base64.b64encode(salt + hashlib.sha256(salt + b"secret").digest()).decode()
    definitions = {
        "rabbit_version": "3.12.12",
        "permissions": [{"user": name, "vhost": name, "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{"name": "jobs", "vhost": name, "durable": True, "auto_delete": False, "arguments": {}}],
        "users": [{"name": name, "password_hash": hashed, "tags": "management,monitoring",
                   "hashing_algorithm": "rabbit_password_hashing_sha256"}],
        "vhosts": [{"name": name, "limits": [], "metadata": {"default_queue_type": "undefined"}}],
    }
    try:
        answer = api("POST", "definitions", json=definitions)
        assert answer.ok, answer.text
        assert sorted(api("GET", f"users/{name}").json()["tags"]) == ["management", "monitoring"]
        as_imported = broker.parameters(name, (name, "secret"))
        with pika.BlockingConnection(as_imported) as connection:
            connection.channel().queue_declare("jobs", passive=True)
            connection.channel().queue_declare("more", durable=True)
        assert [row["type"] for row in api("GET", f"queues/{name}").json()] == ["classic", "classic"]
    finally:
        api("DELETE", f"vhosts/{name}")
        api("DELETE", f"users/{name}")


def test_one_oddly_named_queue_does_not_break_the_listing(broker, api, connection, queue):
    """A name that is not UTF-8 is refused; any other is escaped in the JSON that monitors read."""
    class NotUtf8(str):
        def encode(self, *_):
            return str.encode(self) + b"\xe9\xff"

    with pytest.raises(pika.exceptions.ConnectionClosedByBroker) as refusal:
        pika.BlockingConnection(broker.parameters()).channel().queue_declare(NotUtf8(fresh()), exclusive=True)
    assert refusal.value.reply_code == 501
    plain, awkward = queue(), f'{fresh()} "\\\x01\u00e9\U0001f407'
    connection.channel().queue_declare(awkward, exclusive=True)
    listing = json.loads(api("GET", "queues").content.decode())
    assert {plain, awkward} <= {row["name"] for row in listing}


def test_a_binding_is_found_however_its_key_is_escaped(api, channel, queue):
    """Provisioning tools put the routing key, or the listed properties_key, in the path escaped just once."""
    exchange, name = fresh(), queue()
    channel.exchange_declare(exchange, "topic", auto_delete=True)
    channel.queue_bind(name, exchange, "stays")
    segments = {"#": "%23", "order.#": "order.%23", "order.*": "order.*", "eu:paid": "eu%3Apaid",
                "two words": "two%20words", "paid.#": "paid.%2523"}
    answers = {}
    for key, segment in segments.items():
        channel.queue_bind(name, exchange, key)
        path = f"bindings/%2F/e/{exchange}/q/{name}/{segment}"
        answers[key] = (api("GET", path).status_code, api("DELETE", path).status_code)
    assert answers == dict.fromkeys(segments, (200, 204))
    assert [row["routing_key"] for row in api("GET", f"bindings/%2F/e/{exchange}/q/{name}").json()] == ["stays"]


def test_users_of_an_export_from_before_3_6_can_log_in(broker, api):
    """Those brokers hashed with MD5 and named no algorithm: only the file's version tells."""
    name, salt = fresh(), b"salt"
    hashed = base64.b64encode(salt + hashlib.md5(salt + b"secret").digest()).decode()
    definitions = {"rabbit_version": "3.5.7", "users": [{"name": name, "password_hash": hashed, "tags": "management"}]}
    try:
        assert api("POST", "definitions", json=definitions).ok
        assert requests.get(f"{broker.http_url}/api/whoami", auth=(name, "secret")).status_code == 200
    finally:
        api("DELETE", f"users/{name}")


def test_a_new_ttl_policy_spares_the_messages_that_are_already_queued(broker, api, vhost):
    """A message keeps the lifetime that it was queued with, so one policy cannot wipe a backlog."""
    kinds = ["classic", "quorum"]
    with pika.BlockingConnection(broker.parameters(vhost)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for kind in kinds:
            channel.queue_declare(kind, durable=True, arguments={"x-queue-type": kind})
            channel.basic_publish("", kind, b"backlog")
        assert api("PUT", f"policies/{vhost}/ttl", json={"pattern": "", "definition": {"message-ttl": 200}}).ok
        eventually(lambda: [row.get("policy") for row in api("GET", f"queues/{vhost}").json()], ["ttl", "ttl"])
        connection.sleep(0.5)
        assert {kind: drain(channel, kind) for kind in kinds} == dict.fromkeys(kinds, [b"backlog"])
        for kind in kinds:
            channel.basic_publish("", kind, b"brief")
        connection.sleep(0.5)
        assert not any(drain(channel, kind) for kind in kinds)


def test_a_policy_that_fits_no_queue_does_not_stop_an_import(api, vhost):
    """RabbitMQ stores and exports a policy that mixes the keys of two queue types, and applies it to none."""
    definitions = {
        "rabbitmq_version": "4.2.5",
        "policies": [{"vhost": vhost, "name": "retention", "pattern": ".*", "apply-to": "queues", "priority": 0,
                      "definition": {"message-ttl": 3600000, "max-age": "1h"}}],
        "queues": [{"vhost": vhost, "name": "jobs", "durable": True, "auto_delete": False, "arguments": {}}],
    }
    answer = api("POST", "definitions", json=definitions)
    assert answer.ok, answer.text
    assert not api("GET", f"queues/{vhost}/jobs").json().get("policy")


def test_a_hyphen_after_a_character_class_is_just_a_hyphen(broker, api, vhost):
    r"""Patterns such as [\w-.] work on RabbitMQ with Erlang 27, so exports and scripts hold them."""
    pattern = r"^[\w-.]+$"
    answers = [
        api("PUT", f"policies/{vhost}/cap", json={"pattern": pattern, "definition": {"max-length": 5}}),
        api("PUT", f"permissions/{vhost}/{GUEST[0]}", json=dict.fromkeys(["configure", "write", "read"], pattern)),
        api("GET", f"queues/{vhost}", params={"page": 1, "use_regex": "true", "name": pattern}),
    ]
    assert [answer.text for answer in answers if not answer.ok] == []
    with pika.BlockingConnection(broker.parameters(vhost)) as connection:
        connection.channel().queue_declare("eu-shop.paid", durable=True)
        with pytest.raises(pika.exceptions.ChannelClosedByBroker) as refusal:
            connection.channel().queue_declare("eu:shop", durable=True)
    assert refusal.value.reply_code == 403


def test_a_local_random_exchange_gives_each_message_to_one_queue(channel, queue):
    """The type is part of RabbitMQ 4 itself, and needs no plugin."""
    exchange, names = fresh(), [queue(), queue()]
    channel.exchange_declare(exchange, "x-local-random", auto_delete=True)
    for name in names:
        channel.queue_bind(name, exchange, "")
    for _ in range(40):
        channel.basic_publish(exchange, "", b"call")
    shares = [len(drain(channel, name)) for name in names]
    assert sum(shares) == 40 and all(shares)


def test_a_limit_of_minus_one_reads_back_as_it_was_set(api, vhost):
    """Provisioning tools write -1 for no limit, and see a change to make whenever they read something else."""
    assert api("PUT", f"vhost-limits/{vhost}/max-queues", json={"value": -1}).ok
    assert api("PUT", f"vhost-limits/{vhost}/max-connections", json={"value": 50}).ok
    assert [row["value"] for row in api("GET", f"vhost-limits/{vhost}").json()] == [
        {"max-queues": -1, "max-connections": 50}]


def test_a_page_past_the_end_is_told_apart_from_a_bad_request(api, vhost):
    """A list can shrink while it is being paged through; the error's name says to go back."""
    answers = [api("GET", f"exchanges/{vhost}", params=query)
               for query in [{"page": 9}, {"page": 1, "page_size": 501}]]
    assert [(answer.status_code, answer.json()["error"]) for answer in answers] == [
        (400, "page_out_of_range"), (400, "invalid_pagination_parameters")]


def test_detailed_metrics_give_the_depth_of_each_queue(broker, channel, queue):
    """Monitoring agents ask this endpoint for the families that they want."""
    url, name = broker.metrics_url, queue()
    channel.basic_publish("", name, b"job")
    query = {"family": "queue_coarse_metrics", "vhost": "/"}
    line = f'rabbitmq_detailed_queue_messages_ready{{vhost="/",queue="{name}"}} 1'
    eventually(lambda: line in requests.get(f"{url}/detailed", params=query).text.splitlines())


def run_tool(broker, directory, tool, *arguments):
    """Runs a command as a script would, which knows the broker's tool by RabbitMQ's name for it."""
    if not (directory / tool).exists():
        (directory / tool).symlink_to(BUILD / "coneyctl")
    return run_program(directory / tool, "--data-dir", broker.data_dir, *arguments)


def test_the_usual_container_health_checks_pass_on_a_healthy_node(broker, tmp_path):
    """A probe that exits with an error keeps a container unhealthy, and all that waits for it stopped."""
    probes = [("rabbitmq-diagnostics", "check_port_connectivity"), ("rabbitmq-diagnostics", "is_running"),
              ("rabbitmqctl", "node_health_check")]
    assert {command: run_tool(broker, tmp_path, tool, "-q", command).returncode for tool, command in probes} == {
        command: 0 for _, command in probes}


def test_enabling_feature_flags_that_are_on_already_succeeds(broker, tmp_path):
    """Install and upgrade scripts do it on every run, and stop at a command that fails."""
    for flag in ["all", "quorum_queue"]:
        done = run_tool(broker, tmp_path, "rabbitmqctl", "-q", "enable_feature_flag", flag)
        assert done.returncode == 0, done.stderr


def test_a_quorum_queue_with_a_single_active_consumer_refuses_a_get(amqp):
    """A get would take a message out of the order that the one consumer relies on."""
    classic, quorum = (amqp.queue(kind, {"x-single-active-consumer": True}) for kind in ["classic", "quorum"])
    amqp.publish(classic, "job")
    assert amqp.drain(classic) == ["job"]
    with closes_channel(405, f"RESOURCE_LOCKED - cannot obtain access to locked {amqp.describe(quorum)}. basic.get *"):
        amqp.get(quorum)


@pytest.mark.parametrize("arguments, expected", [
    ({"x-stream-offset": b"first"}, ["eu", "us", "end"]),
    ({"x-stream-offset": b"1h"}, ["eu", "us", "end"]),
    ({"x-stream-offset": b"next"}, ["end"]),
    ({"x-stream-offset": "first", "x-stream-filter": b"us"}, ["us", "end"]),
    ({"x-stream-offset": "first", "x-stream-filter": [b"us"]}, ["us", "end"]),
], ids=str)
def test_text_for_a_stream_may_be_a_byte_array(amqp, arguments, expected):
    """Clients send as byte arrays what their users wrote as bytes."""
    stream = amqp.queue("stream")
    for region in ["eu", "us"]:
        amqp.publish(stream, region, headers={"x-stream-filter-value": region.encode()})
    reader = amqp.consume(stream, prefetch=10, arguments=arguments)
    amqp.publish(stream, "end", headers={"x-stream-filter-value": "us"})
    assert bodies(reader.take(len(expected))) == expected
