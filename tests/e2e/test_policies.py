"""Policies and operator policies on live queues and exchanges."""
import pytest
from pika.exceptions import UnroutableError

from support import eventually


@pytest.fixture
def amqp(connect, vhost):
    return connect(vhost=vhost)


def put_policy(http, vhost, name, definition, section="policies", pattern=".*", **fields):
    http.put(section, vhost, name, pattern=pattern, definition=definition, **fields)


def settings(http, vhost, queue):
    return http.get("queues", vhost, queue, "settings")["settings"]


def test_an_operator_policy_caps_what_a_policy_and_an_argument_ask_for(amqp, http, vhost, kind):
    queue = amqp.queue(kind, {"x-max-length": 4})
    put_policy(http, vhost, "mine", {"max-length": 3, "message-ttl": 600_000})
    put_policy(http, vhost, "cap", {"max-length": 2}, "operator-policies")
    amqp.publish(queue, *"12345")
    assert amqp.drain(queue) == ["4", "5"]
    assert http.get("queues", vhost, queue)["effective_policy_definition"] == {"max-length": 2, "message-ttl": 600_000}


def test_each_setting_says_where_it_came_from(amqp, http, vhost):
    queue = amqp.queue("quorum", {"x-max-length": 4, "x-expires": 600_000})
    put_policy(http, vhost, "mine", {"max-length": 9, "message-ttl": 5})
    put_policy(http, vhost, "cap", {"expires": 500_000}, "operator-policies")
    assert settings(http, vhost, queue) == {
        "max-length": {"value": 4, "origin": "argument"},
        "message-ttl": {"value": 5, "origin": "policy", "policy": "mine"},
        "expires": {"value": 500_000, "origin": "operator_policy", "policy": "cap"},
        "overflow": {"value": "drop-head", "origin": "default"},
        "delivery-limit": {"value": 20, "origin": "default"},
        "consumer-timeout": {"value": 1_800_000, "origin": "default"},
    }


def test_a_new_limit_trims_a_queue_at_once(amqp, http, vhost, kind):
    queue = amqp.queue(kind)
    amqp.publish(queue, *"12345")
    put_policy(http, vhost, "cap", {"max-length": 2})
    eventually(lambda: amqp.ready(queue), 2)


def test_a_key_taken_out_of_a_policy_no_longer_applies(amqp, http, vhost, kind):
    queue = amqp.queue(kind)
    put_policy(http, vhost, "p", {"max-length": 1, "expires": 600_000})
    put_policy(http, vhost, "p", {"expires": 600_000})
    amqp.publish(queue, *"123")
    assert amqp.drain(queue) == list("123")


def test_the_next_policy_takes_over_when_the_first_is_deleted(amqp, http, vhost):
    queue = amqp.queue()
    put_policy(http, vhost, "low", {"max-length": 1})
    put_policy(http, vhost, "high", {"max-length": 2}, priority=1)
    assert settings(http, vhost, queue)["max-length"]["policy"] == "high"
    http.call("DELETE", "policies", vhost, "high")
    assert settings(http, vhost, queue)["max-length"]["policy"] == "low"


def test_a_policy_gives_an_exchange_an_alternate_and_takes_it_away(amqp, http, vhost):
    exchange, spare = amqp.exchange("direct"), amqp.exchange("fanout")
    queue = amqp.bound_queue(spare)
    put_policy(http, vhost, "p", {"alternate-exchange": spare}, pattern=f"^{exchange}$")
    amqp.publish("k", "m", exchange=exchange, mandatory=True)
    assert amqp.drain(queue) == ["m"]
    http.call("DELETE", "policies", vhost, "p")
    with pytest.raises(UnroutableError):
        amqp.publish("k", "m", exchange=exchange, mandatory=True)


def test_a_delivery_limit_reaches_classic_queues_only_when_they_are_named(amqp, http, vhost):
    queue = amqp.queue()
    put_policy(http, vhost, "p", {"delivery-limit": 1}, **{"apply-to": "queues"})
    assert settings(http, vhost, queue) == {}
    put_policy(http, vhost, "p", {"delivery-limit": 1}, **{"apply-to": "classic_queues"})
    amqp.publish(queue, "poison")
    consumer = amqp.consume(queue)
    for _ in range(2):
        consumer.next().reject(requeue=True)
    assert consumer.is_idle()


@pytest.mark.parametrize("section, fields, reason", [
    ("policies", {"definition": {"max-lenght": 1}}, "did you mean 'max-length'"),
    ("policies", {"definition": {"ha-mode": "all"}}, "use a quorum queue"),
    ("policies", {"definition": {"max-length": "5"}}, "'max-length' takes an integer, not a string"),
    ("policies", {"definition": {"overflow": "spill"}}, "spill is not a valid overflow value"),
    ("policies", {"definition": {"delayed-retry-type": "all"}}, "delayed-retry-min is required"),
    ("policies", {"definition": {"max-age": "1h"}, "apply-to": "quorum_queues"}, "would apply to nothing"),
    ("policies", {"definition": {"max-length": 1}, "pattern": "("}, "invalid regular expression"),
    ("operator-policies", {"definition": {"dead-letter-exchange": "x"}}, "in an operator policy"),
])
def test_a_bad_policy_is_refused_with_the_reason(http, vhost, section, fields, reason):
    response = http.request("PUT", section, vhost, "p", json={"pattern": ".*"} | fields)
    assert response.status_code == 400 and reason in response.json()["reason"]


def test_policies_outlast_a_kill_and_so_does_their_removal(start_broker):
    broker = start_broker()
    queue = broker.connect().queue()
    put_policy(broker.http, "/", "kept", {"max-length": 2})
    put_policy(broker.http, "/", "gone", {"max-length": 1}, priority=1)
    broker.http.call("DELETE", "policies", "/", "gone")
    client = broker.restart(kill=True).connect()
    client.publish(queue, *"123")
    assert client.drain(queue) == ["2", "3"]
