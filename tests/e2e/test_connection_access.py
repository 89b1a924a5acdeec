"""Who may connect, how many, and what happens to live connections when that changes."""
from contextlib import ExitStack, closing

import pika
import pytest
from pika import spec
from pika.exceptions import AMQPConnectionError

from support import closes_channel, eventually, unique
from wire import Wire, publish

ALL = {"configure": ".*", "write": ".*", "read": ".*"}


@pytest.fixture
def dial(broker):
    with ExitStack() as stack:
        yield lambda node=broker: stack.enter_context(closing(Wire(node)))


@pytest.fixture
def login(http, vhost):
    name = unique("user")
    http.put("users", name, password="secret", tags="")
    http.put("permissions", vhost, name, **ALL)
    yield name, "secret"
    http.request("DELETE", "users", name)


def refusal(wire, vhost="/", login=("guest", "guest")):
    """The reply text with which the broker answers connection.open, or None if it agrees."""
    tune = wire.log_in(login).expect(spec.Connection.Tune)
    wire.send(0, spec.Connection.TuneOk(tune.channel_max, tune.frame_max, 0), spec.Connection.Open(vhost))
    return getattr(wire.read().method, "reply_text", None)


def test_a_vhost_must_exist_and_be_permitted(dial, login):
    assert refusal(dial(), "absent") == "NOT_ALLOWED - vhost absent not found"
    assert refusal(dial(), "/", login) == f"NOT_ALLOWED - access to vhost '/' refused for user '{login[0]}'"


def test_a_revoked_right_stops_the_next_publish(broker, http, vhost, login):
    client = broker.connect(vhost, login)
    client.publish("key", "allowed", exchange="amq.direct")
    http.put("permissions", vhost, login[0], **ALL | {"write": "^other$"})
    with closes_channel(403, "ACCESS_REFUSED - *access to exchange 'amq.direct' in vhost * refused for user *"):
        client.publish("key", "refused", exchange="amq.direct")


def test_a_revoked_right_ends_a_running_consumer(dial, http, vhost, login):
    wire = dial().open(vhost, login)
    wire.call(1, spec.Basic.Consume(queue=wire.private_queue()), spec.Basic.ConsumeOk)
    http.put("permissions", vhost, login[0], **ALL | {"write": ""})
    wire.call(1, spec.Basic.Qos(), spec.Basic.QosOk)
    http.put("permissions", vhost, login[0], **ALL | {"read": ""})
    wire.expect_close(403, "ACCESS_REFUSED - *access to queue *", spec.Channel.Close)


@pytest.mark.parametrize("key, headers", [("secret", None), ("open", {"CC": ["secret"]}),
                                          ("open", {"BCC": ["secret"]})])
def test_topic_permissions_cover_every_key_of_a_message(broker, http, vhost, login, key, headers):
    http.put("topic-permissions", vhost, login[0], exchange="amq.topic", write="^open$", read=".*")
    client = broker.connect(vhost, login)
    client.publish("open", "allowed", exchange="amq.topic")
    with closes_channel(403, "ACCESS_REFUSED - *topic 'secret' in exchange 'amq.topic'*"):
        client.publish(key, "refused", exchange="amq.topic", headers=headers)


def test_only_an_impersonator_may_give_another_user_id(broker, http, vhost, login):
    client = broker.connect(vhost, login)
    client.publish("key", "own", user_id=login[0])
    with closes_channel(406, f"*user_id property set to 'boss' but authenticated user was '{login[0]}'"):
        client.publish("key", "forged", user_id="boss")
    http.put("users", login[0], password=login[1], tags="impersonator")
    broker.connect(vhost, login).publish("key", "on behalf", user_id="boss")


@pytest.mark.parametrize("what", ["user", "vhost"])
def test_deleting_a_user_or_a_vhost_closes_its_connections(dial, http, vhost, login, what):
    wire, bystander = dial().open(vhost, login), dial().open()
    wire.call(1, spec.Basic.Consume(queue=wire.private_queue()), spec.Basic.ConsumeOk)
    name = {"user": login[0], "vhost": vhost}[what]
    http.call("DELETE", f"{what}s", name)
    wire.expect_close(320, f"CONNECTION_FORCED - {what} '{name}' is deleted")
    bystander.private_queue()


def test_a_login_of_a_deleted_user_does_not_open_as_the_next_user_of_that_name(dial, http, vhost, login):
    wire = dial().log_in(login)
    tune = wire.expect(spec.Connection.Tune)
    http.call("DELETE", "users", login[0])
    http.put("users", login[0], password="another", tags="")
    http.put("permissions", vhost, login[0], **ALL)
    wire.send(0, spec.Connection.TuneOk(tune.channel_max, tune.frame_max, 0), spec.Connection.Open(vhost))
    wire.expect_close(320, f"CONNECTION_FORCED - the login of user '{login[0]}' was revoked")


@pytest.mark.parametrize("what", ["user", "vhost"])
def test_a_connection_limit_holds_until_a_connection_closes(dial, http, vhost, login, what):
    http.put(f"{what}-limits", {"user": login[0], "vhost": vhost}[what], "max-connections", value=1)
    first = dial().open(vhost, login)
    assert refusal(dial(), vhost, login).endswith("connection limit (1) is reached")
    first.call(0, spec.Connection.Close(200, "", 0, 0), spec.Connection.CloseOk)
    assert refusal(dial(), vhost, login) is None


def test_a_connection_limit_counts_the_whole_cluster(cluster):
    vhost, http = unique("vhost"), cluster[0].http

    def admitted():
        with closing(Wire(cluster[1])) as wire:
            return refusal(wire, vhost) is None

    http.put("vhosts", vhost)
    http.put("permissions", vhost, "guest", **ALL)
    http.put("vhost-limits", vhost, "max-connections", value=1)
    with closing(Wire(cluster[0]).open(vhost)):
        eventually(admitted, False)
    eventually(admitted, True)
    http.call("DELETE", "vhosts", vhost)


def test_channels_are_limited_by_user_and_by_tuning(dial, http, vhost, login):
    wire = dial().open(channel_max=1)
    wire.send(2, spec.Channel.Open())
    wire.expect_close(530, "*number of channels opened (1) has reached the negotiated channel_max (1)")

    http.put("user-limits", login[0], "max-channels", value=2)
    dial().open(vhost, login)
    wire = dial().open(vhost, login)
    wire.send(2, spec.Channel.Open())
    wire.expect_close(530, "*has reached the maximum allowed user limit of 2")


def test_a_node_limits_its_connections_channels_consumers_and_message_size(start_broker, dial):
    broker = start_broker({"connection_max": 2, "channel_max_per_node": 2, "consumer_max_per_channel": 1,
                           "max_message_size": 10})
    first, second = dial(broker).open(), dial(broker).open()
    assert refusal(dial(broker)) == "NOT_ALLOWED - connection refused: node connection limit (2) is reached"
    first.send(2, spec.Channel.Open())
    first.expect_close(530, "*opened on node * has reached the maximum allowed limit of 2")

    second.call(2, spec.Channel.Open(), spec.Channel.OpenOk)
    second.write(publish(2, "key", bytes(10)) + publish(2, "key", bytes(11)))
    second.expect_close(406, "*message size 11 is larger than configured max size 10", spec.Channel.Close)

    consume = spec.Basic.Consume(queue=second.private_queue())
    second.call(1, consume, spec.Basic.ConsumeOk)
    second.send(1, consume)
    second.expect_close(530, "NOT_ALLOWED - reached maximum (1) of consumers per channel")


@pytest.mark.parametrize("permitted, delivered", [(True, 1), (False, 2)])
def test_global_prefetch_applies_to_each_consumer_when_it_is_denied(start_broker, permitted, delivered):
    client = start_broker({"deprecated_features.permit.global_qos": permitted}).connect()
    queue = client.queue()
    client.publish(queue, *"1234")
    client.channel.basic_qos(prefetch_count=1, global_qos=True)
    for _ in range(2):
        client.channel.basic_consume(queue, lambda *_: None)
    eventually(lambda: client.ready(queue), 4 - delivered)


def test_an_alarm_blocks_a_publisher_while_a_consumer_drains(start_broker, dial):
    broker = start_broker()
    consumer, publisher = broker.connect(), dial(broker).open()
    queue = consumer.queue()
    consumer.publish(queue, "before")
    broker.ctl("set_disk_free_limit", "1000000GB")
    publisher.write(publish(1, queue, b"during"))
    assert publisher.expect(spec.Connection.Blocked).reason == "low on disk"
    assert consumer.drain(queue) == ["before"]
    broker.ctl("set_disk_free_limit", "1MB")
    publisher.expect(spec.Connection.Unblocked)
    eventually(lambda: consumer.drain(queue), ["during"])


@pytest.mark.parametrize("conf, user", [
    ({}, "CN=alice,O=Acme"),
    ({"ssl_cert_login_from": "common_name"}, "alice"),
    ({"ssl_cert_login_from": "subject_alternative_name", "ssl_cert_login_san_type": "email",
      "ssl_cert_login_san_index": 1}, "second@example.com"),
])
def test_external_logs_in_as_the_name_in_the_certificate(new_broker, authority, conf, user):
    broker = new_broker(authority.settings(authority.issue("server")) | conf | {
        "ssl_options.verify": "verify_peer", "ssl_options.fail_if_no_peer_cert": False,
        "auth_mechanisms.1": "EXTERNAL"})
    port = broker.ports.take()
    broker.conf["listeners.ssl.1"] = f"{broker.host}:{port}"
    broker.start()
    identity = authority.issue("alice", "/O=Acme/CN=alice", "email:first@example.com,DNS:a,email:second@example.com")

    def connect(identity):
        return broker.connect(port=port, credentials=pika.credentials.ExternalCredentials(),
                              ssl_options=pika.SSLOptions(authority.client_context(identity), "localhost"))

    with pytest.raises(AMQPConnectionError, match="ACCESS_REFUSED"):
        connect(identity)
    broker.http.put("users", user, password_hash="", tags="")
    broker.http.put("permissions", "/", user, **ALL)
    connect(identity).publish("key", "signed", user_id=user)
    with pytest.raises(pika.exceptions.AuthenticationError):
        connect(None)
