"""`coneyctl migrate`. The old broker is another Coney, whose API is RabbitMQ's; tests/rabbitmq has the real one."""
import json
from urllib.parse import quote

import pytest

from harness import Ports, run_program
from links import numbers, stays_empty
from support import bodies, dead_letters_to, deaths, eventually, unique

PASSWORD = "s3cr/t@#pass"
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


class Old:
    """A virtual host of the shared broker, with an administrator of its own."""

    def __init__(self, broker, vhost, client):
        self.broker, self.vhost, self.client, self.user = broker, vhost, client, unique("mover")
        broker.http.put("users", self.user, password=PASSWORD, tags="administrator")
        broker.http.put("permissions", vhost, self.user, **EVERYTHING)
        self.address = f"{broker.host}:{broker.http_port}"
        self.url = f"http://{self.user}:{quote(PASSWORD, safe='')}@{self.address}"
        self.migrate = ["migrate", "--from", self.url, "--vhost", vhost]

    def filled(self, kind, count, arguments=None, **flags):
        queue = self.client.queue(kind, arguments, **flags)
        self.client.publish(queue, *numbers(count), delivery_mode=2)
        return queue

    def links(self):
        return [found for found in self.broker.http.get("connections") if found.get("user") == self.user]


@pytest.fixture
def old(broker, vhost, connect):
    old = Old(broker, vhost, connect(vhost=vhost))
    yield old
    broker.http.call("DELETE", "users", old.user)


@pytest.fixture
def new(start_broker):
    return start_broker(name="new@localhost")


def status(node):
    return node.http.get("migration")


def row(node, queue, *members):
    found = next((found for found in status(node)["queues"] if found["name"] == queue), {})
    return [found.get(member) for member in members]


def depth(node, vhost, queue):
    return node.http.request("GET", "queues", vhost, queue).json().get("messages")


def read_stream(client, stream, count):
    consumer = client.consume(stream, prefetch=count + 10, arguments={"x-stream-offset": "first"})
    messages = consumer.take(count)
    assert consumer.is_idle()
    consumer.cancel()
    return bodies(messages)


def test_definitions_and_every_kind_of_queue_come_over_and_later_messages_follow(old, new):
    classic, quorum, stream = (old.filled(kind, 30) for kind in ("classic", "quorum", "stream"))
    exchange = old.client.exchange("topic")
    routed = old.client.bound_queue(exchange, "a.*")
    properties = {"headers": {"n": 7}, "priority": 3, "message_id": "m", "user_id": "guest", "timestamp": 12}
    old.client.publish("a.b", "routed", exchange=exchange, **properties)
    old.broker.http.put("policies", old.vhost, "cap", pattern="^none$", definition={"max-length": 5})

    output = new.ctl(*old.migrate)
    assert "Moved 91 messages, 0 left" in output and "4 queues and 1 bindings" in output
    assert [vhost["name"] for vhost in new.http.get("vhosts")] == ["/", old.vhost]
    assert new.http.get("policies", old.vhost, "cap")["definition"] == {"max-length": 5}
    here = new.connect(old.vhost, (old.user, PASSWORD))
    assert here.drain(classic) == here.drain(quorum) == read_stream(here, stream, 30) == numbers(30)
    assert read_stream(old.client, stream, 30) == numbers(30)
    message = here.get(routed, auto_ack=True)
    assert (message.method.exchange, message.method.routing_key) == (exchange, "a.b")
    assert {name: getattr(message.properties, name) for name in properties} == properties

    old.client.publish(quorum, "later")
    declared_later = old.client.bound_queue(exchange, "z")
    old.client.publish("z", "new queue", exchange=exchange)
    eventually(lambda: [depth(new, old.vhost, queue) for queue in (quorum, declared_later)], [1, 1])
    here.publish("z", "bound here too", exchange=exchange)
    assert here.drain(declared_later) == ["new queue", "bound here too"]

    definitions = old.broker.http.get("definitions", old.vhost)
    output = new.ctl("migrate", "--finish")
    assert "93 messages were moved" in output and f"user 'guest' in vhost '{old.vhost}'" in output
    assert status(new) == {"state": "none"} and old.broker.http.get("definitions", old.vhost) == definitions
    eventually(old.links, [])


def test_a_check_reports_and_changes_nothing(old, new):
    odd, fleeting = old.filled("classic", 3, {"x-sharded": 1}), old.filled("classic", 2, durable=False)
    busy = old.filled("quorum", 1)
    old.client.consume(busy)
    old.client.exchange("x-consistent-hash")
    before = new.http.get("definitions")

    report = json.loads(new.ctl(*old.migrate, "--check", "--formatter", "json"))
    assert {found["name"]: (found["state"], found["left"]) for found in report["queues"]} == {
        odd: ("ready", 3), fleeting: ("staying", 2), busy: ("waiting", 1)}
    assert (report["messages"], report["obstacles"]) == (4, [])
    assert report["amqp"] == f"amqp://127.0.0.1:{old.broker.port}"
    assert [client["user"] for client in report["clients"]] == ["guest"]
    text = new.ctl(*old.migrate, "--dry-run")
    assert "'x-sharded' has no effect here" in text and "may hash to another queue" in text
    assert new.http.get("definitions") == before and status(new) == {"state": "none"}
    assert old.client.ready(odd) == 3 and old.links() == []


def test_a_check_names_the_plugins_and_protocols_that_are_missing_here(new_broker, new):
    other = new_broker({"default_vhost": "shop"}).serve("stomp").start()
    text = new.ctl("migrate", "--check", "--from", f"http://guest:guest@{other.host}:{other.http_port}/#/queues")
    assert "plugin 'rabbitmq_stomp': it is built in, but not enabled here" in text
    assert f"protocol 'stomp': the old broker serves it on port {other.port_of('stomp')}" in text


def test_a_queue_moves_only_once_its_consumers_have_left(old, new, kind):
    queue = old.filled(kind, 5)
    consumer = old.client.consume(queue, prefetch=1)
    held = consumer.next()
    assert "waiting" in new.ctl(*old.migrate)
    here = new.connect(old.vhost)
    assert stays_empty(here, queue) and row(new, queue, "state", "left", "consumers") == ["waiting", 5, 1]
    refused = new.try_ctl("migrate", "--finish")
    assert refused.returncode == 69 and "has 5 messages on the old broker: it still has consumers" in refused.stderr

    old.client.channel.basic_nack(held.method.delivery_tag)
    old.client.channel.close()
    old.client.channel = old.client.connection.channel()
    eventually(lambda: here.ready(queue), 5)
    assert here.drain(queue) == numbers(5)


def test_a_link_gives_way_to_a_consumer_that_comes_back(old, new, connect):
    queue = old.filled("quorum", 2)
    new.ctl(*old.migrate)
    consumer = connect(vhost=old.vhost).consume(queue, prefetch=1)
    eventually(lambda: old.broker.http.get("queues", old.vhost, queue)["consumers"], 1)
    old.client.publish(queue, "theirs", "theirs too")
    assert bodies([consumer.next()]) == ["theirs"]
    eventually(lambda: row(new, queue, "state", "left", "moved"), ["waiting", 2, 2])


def test_a_cancel_loses_nothing_and_a_second_migration_copies_no_stream_twice(old, new):
    queue, stream = old.filled("quorum", 10), old.filled("stream", 10)
    new.ctl(*old.migrate)
    assert "The 20 messages that were moved stay here" in new.ctl("migrate", "--cancel")
    eventually(old.links, [])
    for name in queue, stream:
        old.client.publish(name, "10")
    here = new.connect(old.vhost)
    assert (here.ready(queue), old.client.ready(queue)) == (10, 1)
    assert "no migration is under way" in new.try_ctl("migrate", "--cancel").stderr
    new.ctl(*old.migrate)
    assert here.drain(queue) == read_stream(here, stream, 11) == numbers(11)


def test_cancels_in_the_middle_return_no_message_and_repeat_none(old, new):
    count, kinds = 20_000, ["quorum", "stream"]

    def bench(broker, kind, flags):
        done = run_program("coney-bench", "--uri", broker.url + old.vhost, "--queue", kind, "--queue-type", kind,
                           "--messages", count, *flags.split())
        assert done.returncode == 0, done.stderr

    for kind in kinds:
        bench(old.broker, kind, "--consumers 0 --confirms 1000")
    for _ in range(2):
        new.ctl(*old.migrate, "--no-wait")
        eventually(lambda: row(new, "quorum", "state") != ["starting"])
        new.ctl("migrate", "--cancel")
    new.ctl(*old.migrate)
    assert old.broker.http.get("queues", old.vhost, "quorum")["message_stats"].get("redeliver", 0) == 0
    assert [depth(new, old.vhost, kind) for kind in kinds] == [count, count]
    bench(new, "quorum", "--producers 0 --prefetch 1000")


def test_it_outlives_a_crash_and_shows_no_password(old, new):
    queue = old.filled("classic", 1)
    shown = new.ctl("migrate", "--no-wait", "-p", old.vhost, "--from", f"http://{old.user}@{old.address}/api/",
                    input=PASSWORD + "\r\n")
    new.restart(kill=True)
    old.client.publish(queue, "1", delivery_mode=2)
    eventually(lambda: (old.client.ready(queue), row(new, queue, "state")), (0, ["following"]))
    assert sorted(set(new.connect(old.vhost).drain(queue))) == numbers(2)
    shown += new.ctl("migrate", "--status") + new.ctl("report") + new.log() + json.dumps(old.links())
    for route in "migration", "definitions", "parameters", "shovels", "doctor", "audit":
        shown += json.dumps(new.http.get(route))
    assert old.address in shown and "s3cr" not in shown


def test_a_cluster_goes_on_without_any_one_node(old, start_cluster):
    queue, nodes = old.filled("quorum", 3), start_cluster()
    nodes[0].ctl(*old.migrate)
    for lost, other in (nodes[0], nodes[1]), (nodes[1], nodes[2]):
        lost.kill()
        fresh = old.filled("quorum", 1)
        eventually(lambda: old.client.ready(fresh), 0)
        lost.start()
        eventually(lambda: depth(other, old.vhost, fresh), 1)
    assert nodes[2].connect(old.vhost).drain(queue) == numbers(3)
    nodes[2].ctl("migrate", "--cancel")
    assert status(nodes[0]) == {"state": "none"}


def test_a_full_queue_here_costs_no_message_a_delivery_and_dead_letters_keep_their_history(old, new):
    parked = old.client.queue("quorum")
    queue = old.filled("quorum", 6, {"x-delivery-limit": 1} | dead_letters_to(parked))
    old.client.channel.basic_reject(old.client.get(queue).method.delivery_tag, requeue=False)
    new.http.put("vhosts", old.vhost)
    new.http.put("operator-policies", old.vhost, "small", pattern=".*", definition={"max-length": 2})
    for _ in range(3):
        new.ctl(*old.migrate, "--no-wait")
        eventually(lambda: row(new, queue, "state", "reason"),
                   ["stuck", "the destination refuses messages: it is full or unavailable"])
        eventually(lambda: depth(new, old.vhost, parked), 1)
        new.ctl("migrate", "--cancel")
        eventually(old.links, [])
    new.http.call("DELETE", "operator-policies", old.vhost, "small")
    new.ctl(*old.migrate)
    here = new.connect(old.vhost)
    assert here.drain(queue) == numbers(6)[1:]
    letter = here.get(parked, auto_ack=True)
    assert deaths(letter) == [(queue, "rejected", 1)] and here.ready(parked) == old.client.ready(parked) == 0


def test_a_message_that_is_too_large_waits_without_being_delivered_again(old, start_broker):
    new, queue = start_broker({"max_message_size": 100}), old.client.queue("quorum", {"x-delivery-limit": 0})
    old.client.publish(queue, "x" * 200)
    new.ctl(*old.migrate, "--no-wait")
    eventually(lambda: row(new, queue, "state", "left", "reason"),
               ["stuck", 1, "the next message is larger than this broker's max_message_size"])
    new.conf["max_message_size"] = 1000
    new.restart()
    eventually(lambda: depth(new, old.vhost, queue), 1)


def test_a_queue_that_clients_use_there_does_not_expire_here(old, new):
    queue = old.filled("classic", 1, {"x-expires": 4000})
    new.ctl(*old.migrate)
    witness = new.connect(old.vhost).queue(arguments={"x-expires": 4500})
    eventually(lambda: depth(new, old.vhost, witness), None)
    assert depth(new, old.vhost, queue) == 1


def test_more_queues_than_links_take_turns(old, new):
    queues = [old.filled("classic", 1) for _ in range(130)]
    assert "Moved 130 messages, 0 left" in new.ctl(*old.migrate)
    assert {found["name"]: found["messages"] for found in new.http.get("queues")} == dict.fromkeys(queues, 1)
    eventually(lambda: len(old.links()), 100)


def test_an_auto_delete_queue_is_left_alone_and_holds_up_the_finish(old, new):
    queue = old.filled("classic", 2, auto_delete=True)
    assert "so the move would delete it there" in new.ctl(*old.migrate)
    assert queue in new.try_ctl("migrate", "--finish").stderr and old.client.ready(queue) == 2


def test_a_wrong_amqp_address_shows_and_can_be_corrected(old, new):
    queue, ports = old.filled("classic", 2), Ports()
    new.ctl(*old.migrate, "--no-wait", "--amqp", f"amqp://guest:wrong@127.0.0.1:{old.broker.port}")
    eventually(lambda: "ACCESS_REFUSED" in str(row(new, queue, "reason")))
    second = new.try_ctl("migrate", "--from", f"http://a:b@127.0.0.1:{ports.take()}")
    ports.close()
    assert f"a migration from http://{old.address} is under way" in second.stderr
    new.ctl(*old.migrate, "--amqp", f"amqp://127.0.0.1:{old.broker.port}")
    assert new.connect(old.vhost).drain(queue) == numbers(2)


def test_every_vhost_comes_over_tls_from_a_broker_that_is_verified(new_broker, new, authority):
    other, identity = new_broker(), authority.issue("old")
    amqps, https = other.ports.take(), other.ports.take()
    other.conf |= authority.settings(identity) | authority.settings(identity, "management.ssl") | {
        "listeners.ssl.1": f"127.0.0.1:{amqps}", "management.ssl.ip": "127.0.0.1", "management.ssl.port": https}
    other.start().http.put("vhosts", "a/b é")
    for vhost in "/", "a/b é":
        client = other.connect(vhost)
        client.publish(client.queue(name="jobs %2F"), vhost)
    url = f"https://guest:guest@localhost:{https}"
    assert "certificate" in new.try_ctl("migrate", "--from", url).stderr
    new.ctl("migrate", "--from", f"{url}?cacertfile={authority.cacertfile}")
    assert status(new)["amqp"] == f"amqps://localhost:{amqps}"
    assert [new.connect(vhost).drain("jobs %2F") for vhost in ("/", "a/b é")] == [["/"], ["a/b é"]]
    other.stop()
    assert "Only the links are counted: cannot read" in new.ctl("migrate", "--status")
    assert "cannot tell what remains" in new.try_ctl("migrate", "--finish").stderr
    new.ctl("migrate", "--cancel")


def test_mistakes_are_named_and_change_nothing(old, new):
    old.filled("classic", 1)
    old.broker.http.call("DELETE", "permissions", old.vhost, old.user)
    before = new.http.get("definitions")
    for arguments, complaint in [
        ([], "give one of --from URL"),
        (["--cancel", "--dry-run"], "go only with --from"),
        (["--from", f"amqp://a:s3cret@{old.address}"], "must start with http:// or https://"),
        (["--from", f"http://{old.address}"], "needs a login"),
        (["--from", f"http://a:12/s3cret@{old.address}"], "must be written %2F"),
        (["--from", f"http://{old.user}:s3cret@{old.address}"], "the login was refused"),
        (["--from", f"http://a:s3cret@127.0.0.1:{old.broker.metrics_port}"], "HTTP status 404"),
        (["--from", old.url, "--vhost", "none"], "no vhost 'none' on"),
        (["--from", old.url, "--amqp", "amqp://"], "names no host"),
        (["--from", f"http://guest:guest@{new.host}:{new.http_port}"], "seems to be this very broker"),
        (old.migrate[1:], f"user '{old.user}' has no permissions in vhost '{old.vhost}'"),
        ([*old.migrate[1:], "--check"], "would meet the obstacles"),
    ]:
        done = new.try_ctl("migrate", *arguments)
        assert done.returncode != 0 and complaint in done.stderr and "s3cr" not in done.stderr + done.stdout
    assert new.http.get("definitions") == before and status(new) == {"state": "none"}
