"""Searching messages by their properties, and by numbers with fractions."""
import re
from decimal import Decimal

import pytest


def found(http, queue, match):
    return "".join(row["payload"] for row in http.post("queues", "/", queue, "browse", match=match)["messages"])


@pytest.fixture
def queue(amqp, http):
    name = amqp.queue()
    amqp.publish(name, "a", message_id="007", correlation_id="c-1", app_id="shop", headers={"sum": Decimal("19.90")})
    amqp.publish(name, "b", message_id="7", correlation_id="c-12", priority=7, headers={"sum": Decimal("-0.05")})
    amqp.publish(name, "c", type="shop", timestamp=1767225600, headers={"in": {"sums": [Decimal("119.9")]}})
    http.post("exchanges", "/", "amq.default", "publish", routing_key=name, payload="d",
              properties={"headers": {"sum": 19.9, "whole": 5.0}})
    return name


@pytest.mark.parametrize("match, bodies", [
    ({"message_id": "007"}, "a"), ({"message_id": "7"}, "b"), ({"correlation_id": "c-1"}, "a"),
    ({"message_id": "007", "correlation_id": "c-12"}, ""),
    ({"property": "app_id"}, "a"), ({"property_value": "shop"}, "ac"),
    ({"property": "type", "property_value": "shop"}, "c"), ({"property": "priority", "property_value": "7"}, "b"),
    ({"property_value": "1767225600"}, "c"), ({"property": "priority", "property_value": "0"}, ""),
    ({"header_value": "19.9"}, "ad"), ({"header": "sum", "header_value": "19.90"}, "ad"),
    ({"header_value": "-0.05"}, "b"), ({"header_value": "5.0"}, "d"), ({"header_value": "199"}, ""),
    ({"header_value_contains": "19.9"}, "acd"),
])
def test_a_search_covers_properties_and_decimals(http, queue, match, bodies):
    assert found(http, queue, match) == bodies


def test_a_misspelt_property_is_refused(http, queue):
    answer = http.request("POST", "queues", "/", queue, "browse", json={"match": {"property": "appid"}})
    assert answer.status_code == 400 and "'property' must be" in answer.json()["reason"]


def test_coneyctl_searches_and_moves_by_property(amqp, ctl, queue):
    assert re.findall(r"string\): (.)", ctl("browse_queue", queue, "--correlation-id", "c-12")) == ["b"]
    other = amqp.queue()
    ctl("move_messages", queue, other, "--message-id", "007")
    ctl("move_messages", queue, other, "--property", "type", "--property-value", "shop")
    assert amqp.drain(other) == ["a", "c"]
