"""A rich topology that RabbitMQ 4.2.5 exported, over HTTP and with rabbitmqctl, means the same here."""
import json
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parent / "definitions"
VHOST = "retail/eu"

# The queues that each message reached on the RabbitMQ that made the exports.
ROUTES = [
    ("orders", "order.eu.paid", {}, ["billing", "history", "shipping"]),
    ("orders", "order.us.paid.urgent", {}, ["history", "urgent"]),
    ("orders", "refund", {}, ["billing"]),
    ("orders", "typo", {}, ["lost+found"]),
    ("amq.topic", "order.eu.packed", {}, ["history", "shipping"]),
    ("payments", "settled", {}, ["billing", "history"]),
    ("payments", "card: visa", {}, ["cards"]),
    ("payments", "", {}, ["cards"]),
    ("payments", "cash", {}, ["lost+found"]),
    ("documents", "", {"format": "pdf", "pages": 1}, ["pdf"]),
    ("documents", "", {"format": "pdf", "pages": "1"}, []),
    ("documents", "", {"signed": True}, ["reports"]),
    ("documents", "", {"x-tenant": "acme"}, ["reports"]),
    ("dead letters", "any.key", {}, ["parking lot"]),
]


def skipped_of(broker, document):
    report = broker.http.post("definitions", **document)
    return report["skipped"] if report else []


@pytest.fixture(params=["http", "ctl"])
def broker(start_broker, request):
    broker = start_broker()
    document = json.loads((SAMPLES / f"rabbitmq-4-retail-{request.param}.json").read_text())
    skipped = skipped_of(broker, document)
    if request.param == "ctl":  # rabbitmqctl leaves out internal exchanges, but not their bindings
        assert len(skipped) == 4 and all("there is no" in sentence for sentence in skipped)
        for name in ["audit", "unmatched"]:
            broker.http.put("exchanges", VHOST, name, type="fanout", durable=True, internal=True)
        skipped = skipped_of(broker, document)
    assert skipped == []
    return broker


def test_it_exports_again_as_rabbitmq_did(broker):
    theirs, ours = json.loads((SAMPLES / "rabbitmq-4-retail-http.json").read_text()), broker.http.get("definitions")
    for section in ["permissions", "topic_permissions", "parameters", "policies", "queues", "exchanges", "bindings"]:
        assert len(ours[section]) == len(theirs[section]) and all(row in ours[section] for row in theirs[section])
    vhost = broker.http.get("vhosts", VHOST)
    assert (vhost["default_queue_type"], vhost["tags"]) == ("quorum", ["production", "eu"])
    assert broker.http.get("user-limits", "retail-app")[0]["value"] == {"max-channels": 64}


def test_messages_go_where_they_went(broker):
    client = broker.connect(VHOST, ("retail ops", "sesame"))
    queues = sorted(row["name"] for row in broker.http.get("queues", VHOST))
    for exchange, key, headers, expected in ROUTES:
        before = {queue: client.ready(queue) for queue in queues}
        client.publish(key, "", exchange=exchange, headers=headers)
        assert [queue for queue in queues if client.ready(queue) > before[queue]] == expected
        explained = broker.http.post("exchanges", VHOST, exchange, "explain", routing_key=key, headers=headers)
        assert sorted(explained["queues"]) == expected
    assert [row["name"] for row in broker.http.get("exchanges", VHOST, "dead letters", "feeders")] == [
        "billing", "cards", "shipping"]
