"""Listings that are filtered, sorted and paged without making every row."""
import random

from support import eventually

QUEUES = 2500  # more than one slice


def listed(node, path, **query):
    return node.http.call("GET", *path, params=query | {"columns": "name,vhost,source,destination,routing_key"})


def fill(node):
    chance = random.Random(1)
    names = [f"q{number}" for number in chance.sample(range(QUEUES), QUEUES)]
    node.http.post(
        "definitions", vhosts=[{"name": "other"}],
        policies=[{"vhost": "/", "name": "sevens", "pattern": "7$", "apply-to": "all",
                   "definition": {"max-length": 99}}],
        queues=[{"vhost": "/", "name": name, "durable": True, "arguments": {"x-queue-leader-locator": "balanced"}}
                for name in names]
        + [{"vhost": "other", "name": name, "durable": True, "arguments": {"x-queue-type": "quorum"}}
           for name in names[:5]],
        exchanges=[{"vhost": "/", "name": f"e{n}", "type": ["topic", "direct"][n % 2], "durable": True,
                    "internal": n % 3 == 0, "auto_delete": n % 4 == 0} for n in range(12)],
        bindings=[{"vhost": "/", "source": "amq.direct", "destination": name, "destination_type": "queue",
                   "routing_key": f"k{n % 9}", "arguments": {"Colour": n} if n % 2 else {}}
                  for n, name in enumerate(names[:40])])
    client = node.connect()
    for name in chance.choices(names[-20:] + names[:20], k=100):
        client.publish(name, "m" * chance.randrange(50))
    eventually(lambda: all(queue["state"] == "running" for queue in node.http.get("queues", "other")))


def test_shortcuts_agree_with_rows_also_for_the_queues_of_a_stopped_node(start_cluster):
    a, _, c = start_cluster()
    fill(a)
    c.stop()
    eventually(lambda: all(queue["state"] == "running" for queue in a.http.get("queues", "other")))
    members = {("queues",): ["messages", "message_bytes", "message_stats.publish", "status", "type,policy,messages"],
               ("exchanges",): ["type", "auto_delete,internal,policy"],
               ("bindings",): ["destination,routing_key", "arguments"]}
    for path, orders in members.items():
        for order in orders:  # a member that has no shortcut, and that no row has, changes only the method
            assert listed(a, path, sort=order) == listed(a, path, sort=order + ",absent"), order
    for path, name, name_in in [(("queues",), "DOWN", "name,vhost,type,status"), (("queues",), "ven", "name,policy"),
                                (("exchanges",), "intern", "name,auto_delete,internal"),
                                (("bindings",), "colour", "routing_key,arguments")]:
        found = listed(a, path, name=name, name_in=name_in)
        assert found and found == listed(a, path, name=name, name_in=name_in + ",absent")


def test_each_page_is_its_part_of_the_whole_list(start_broker):
    node = start_broker()
    fill(node)
    for query in {}, {"sort": "name"}, {"sort": "messages", "sort_reverse": "true"}, {"name": "Q1"}:
        whole = listed(node, ("queues",), **query)
        for size in 1, 7, 500:
            pages = -(-len(whole) // size)
            for page in 1, 2, pages // 2, pages:
                items = listed(node, ("queues",), page=page, page_size=size, **query)["items"]
                assert items == whole[(page - 1) * size:page * size]
    publishing = listed(node, ("queues",), sort="message_stats.publish_details.rate", sort_reverse="true")[0]
    assert node.http.get("queues", "/", publishing["name"])["messages"] > 0
