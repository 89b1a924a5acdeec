"""Permissions on declarations and bindings, and what a restart keeps of users."""
import base64
import hashlib

import pytest
from pika.exceptions import AMQPConnectionError

from support import closes_channel, unique


@pytest.fixture
def restricted(broker, http, vhost):
    """Connects as a new user with these permissions in `vhost`."""
    name = unique("user")
    http.put("users", name, password="secret", tags="")

    def connect(configure="", write="", read=""):
        http.put("permissions", vhost, name, configure=configure, write=write, read=read)
        return broker.connect(vhost, (name, "secret"))

    yield connect
    http.call("DELETE", "users", name)


@pytest.mark.parametrize("rights, refusal", [
    ({"write": "^x$"}, "read access to * 'mine'"),
    ({"read": "^mine$"}, "write access to exchange 'x'"),
])
@pytest.mark.parametrize("declare", [
    lambda channel: channel.queue_declare("mine", arguments={"x-dead-letter-exchange": "x"}),
    lambda channel: channel.exchange_declare("mine", arguments={"alternate-exchange": "x"}),
], ids=["dead letters", "alternate"])
def test_diverting_messages_takes_read_here_and_write_there(restricted, declare, rights, refusal):
    with closes_channel(403, f"ACCESS_REFUSED - {refusal} in vhost * refused for user *"):
        declare(restricted("^mine$", **rights).channel)
    declare(restricted("^mine$", "^x$", "^mine$").channel)


@pytest.mark.parametrize("resource", ["queue", "exchange"])
def test_a_passive_declare_takes_any_one_right(connect, restricted, vhost, resource):
    def declare(client, name, passive=True):
        getattr(client.channel, f"{resource}_declare")(name, passive=passive)

    declare(connect(vhost=vhost), "there", passive=False)
    for name in ["there", "missing"]:
        with closes_channel(403, f"ACCESS_REFUSED - configure access to {resource} '{name}' in vhost * refused for *"):
            declare(restricted("^other$", "^other$", "^other$"), name)
    for right in ["configure", "write", "read"]:
        client = restricted(**{right: "^(there|missing)$"})
        declare(client, "there")
        with closes_channel(404, "NOT_FOUND - *"):
            declare(client, "missing")


def test_a_topic_permission_limits_the_keys_of_bindings(restricted, http, vhost):
    client = restricted(".*", ".*", ".*")
    http.put("topic-permissions", vhost, client.user, exchange="amq.topic", write=".*", read=r"^{username}\.")
    queue = client.bound_queue("amq.topic", f"{client.user}.#")
    with closes_channel(403, "ACCESS_REFUSED - read access to topic '#' in exchange 'amq.topic' *"):
        client.channel.queue_bind(queue, "amq.topic", "#")


def test_a_new_user_of_an_old_name_has_none_of_its_permissions(restricted, http):
    name = restricted(".*", ".*", ".*").user
    http.call("DELETE", "users", name)
    http.put("users", name, password="secret", tags="")
    assert http.get("users", name, "permissions") == []


def test_users_of_every_hash_their_permissions_and_a_deleted_guest_outlast_a_kill(start_broker):
    broker = start_broker()
    algorithms = ["sha256", "sha512", "md5"]
    for name in algorithms:
        hashed = b"salt" + hashlib.new(name, b"salt" + b"secret").digest()
        broker.http.put("users", name, password_hash=base64.b64encode(hashed).decode(), tags="",
                        hashing_algorithm=f"rabbit_password_hashing_{name}")
        broker.http.put("permissions", "/", name, configure=f"^{name}$", write="", read="")
    broker.ctl("delete_user", "guest")
    broker.restart(kill=True)
    for name in algorithms:
        client = broker.connect(login=(name, "secret"))
        client.queue(name=name)
        with closes_channel(403, "ACCESS_REFUSED - configure access *"):
            client.queue(name="other")
    with pytest.raises(AMQPConnectionError):
        broker.connect()
