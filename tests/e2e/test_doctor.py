"""Each finding of the doctor, and its silence when all is well."""
from contextlib import closing

import pytest

from stalls import stalled_disk
from support import Api, dead_letters_to, eventually, unique


@pytest.fixture
def amqp(connect, vhost):
    return connect(vhost=vhost)


def findings(http, *vhost, **thresholds):
    return http.call("GET", "doctor", *vhost, params=thresholds)["findings"]


def of_kind(kind, http, *vhost, **thresholds):
    return [finding for finding in findings(http, *vhost, **thresholds) if finding["kind"] == kind]


def the(kind, http, *vhost, **thresholds):
    """Waits for exactly one finding of a kind."""
    seen = []

    def count():
        seen[:] = of_kind(kind, http, *vhost, **thresholds)
        return len(seen)

    eventually(count, 1)
    assert seen[0]["remedy"]
    return seen[0]


def test_a_healthy_broker_gets_no_finding_once_its_password_is_changed(start_broker):
    broker = start_broker()
    client = broker.connect()
    work = client.queue("quorum", dead_letters_to(client.queue()))
    retry = client.queue(arguments=dead_letters_to(work) | {"x-message-ttl": 600_000, "team": "billing"})
    for queue in (work, retry, client.queue("stream")):
        client.publish(queue, "m")
    client.consume(work, prefetch=1).next()
    broker.http.put("policies", "/", "all", pattern=".*", definition={"max-length": 100})
    broker.http.put("policies", "/", "exception", pattern=work, priority=1, definition={"max-length": 200})
    assert [finding["kind"] for finding in findings(broker.http)] == ["default_password"]
    broker.ctl("change_password", "guest", "better")
    assert findings(Api(broker.http_url, ("guest", "better"))) == []


def test_a_queue_with_messages_and_no_consumer(amqp, http, vhost, kind):
    queue = amqp.queue(kind)
    amqp.publish(queue, "a", "b")
    assert the("no_consumer", http, vhost)["message"] == f"Queue '{queue}' has 2 messages ready and no consumer."


def test_a_queue_that_grows_while_prefetch_holds_its_consumer_back(amqp, http, vhost, kind):
    queue = amqp.queue(kind)
    amqp.consume(queue, prefetch=3)
    amqp.publish(queue, *["m"] * 110)
    assert findings(http, vhost, waiting_seconds=3600) == of_kind("default_password", http, vhost)

    def grows():
        amqp.publish(queue, "m")
        return [finding["queue"] for finding in of_kind("queue_growing", http, vhost, waiting_seconds=0)]

    eventually(grows, [queue])
    assert "prefetch of 3" in the("prefetch_limited", http, vhost, waiting_seconds=0)["message"]


def test_a_prefetch_on_another_node_than_the_queue_s(cluster):
    with closing(cluster[0].connect()) as client, closing(cluster[1].connect()) as worker:
        queue = client.queue(auto_delete=True)
        worker.consume(queue, prefetch=1)
        client.publish(queue, "a", "b")
        eventually(lambda: queue in [finding["queue"] for finding in
                                     of_kind("prefetch_limited", cluster[2].http, waiting_seconds=0)])


def test_a_message_in_a_requeue_loop(amqp, http, vhost, kind):
    queue = amqp.queue(kind)
    amqp.publish(queue, "poison")
    consumer = amqp.consume(queue)

    def loops():
        for _ in range(10):
            consumer.next().nack(requeue=True)
        return [finding["queue"] for finding in of_kind("requeue_loop", http, vhost)]

    eventually(loops, [queue])


def test_an_old_unacknowledged_message_and_who_holds_it(amqp, http, vhost):
    queue = amqp.queue()
    amqp.publish(queue, "m")
    consumer = amqp.consume(queue)
    consumer.next()
    assert of_kind("old_unacked", http, vhost) == []
    finding = the("old_unacked", http, vhost, unacked_seconds=0)
    assert (finding["queue"], finding["user"], finding["channel"]) == (queue, "guest", 1)
    assert consumer.tag in finding["message"]
    assert http.get("connections", finding["connection"])["vhost"] == vhost


@pytest.mark.parametrize("arguments, fault", [
    ({"x-dead-letter-exchange": "missing"}, "'missing' does not exist"),
    ({"x-dead-letter-exchange": "amq.fanout"}, "'amq.fanout' leads to no queue"),
    (dead_letters_to("missing"), "'amq.default' routes the key 'missing' to no queue"),
    ({"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "b"}, "routes the key 'b' to no queue"),
])
def test_dead_letters_that_lead_nowhere(amqp, http, vhost, arguments, fault):
    amqp.bound_queue("amq.topic", "a")
    amqp.queue(arguments={"x-dead-letter-exchange": "amq.topic"})  # whose messages' own keys may match
    amqp.queue(arguments=arguments)
    assert fault in the("dead_letters_lost", http, vhost)["message"]


def test_a_misspelt_argument(amqp, http, vhost):
    amqp.queue(arguments={"x-max-lenght": 5})
    assert "'x-max-length' was probably meant" in the("misspelt_argument", http, vhost)["message"]


def test_a_setting_that_does_nothing(amqp, http, vhost):
    amqp.queue("quorum", dead_letters_to(amqp.queue()) | {"x-dead-letter-strategy": "at-least-once"})
    assert "needs overflow 'reject-publish'" in the("ineffective_setting", http, vhost)["message"]


def test_a_displaced_policy_is_reported_once(amqp, http, vhost):
    amqp.queue()
    amqp.queue()
    http.put("policies", vhost, "ttl", pattern=".*", definition={"message-ttl": 5})
    http.put("policies", vhost, "cap", pattern=".*", definition={"max-length": 5}, priority=1)
    finding = the("policy_displaced", http, vhost)
    assert finding["policy"] == "ttl" and "'cap' wins there, and does not set 'message-ttl'" in finding["message"]


def test_a_paused_queue(amqp, http, vhost):
    queue = amqp.queue()
    http.post("queues", vhost, queue, "pause")
    assert the("queue_paused", http, vhost)["queue"] == queue


def test_an_alarm(start_broker):
    broker = start_broker({"vm_memory_high_watermark.absolute": "1MB"})
    assert "low on memory" in the("alarm", broker.http)["message"]


def test_a_node_that_is_down_and_the_replica_on_it(start_cluster):
    cluster = start_cluster()
    client = cluster[0].connect()
    queue = client.queue("quorum")
    client.publish(queue, "m")
    client.close()
    cluster[2].kill()
    assert the("node_down", cluster[1].http)["node"] == cluster[2].name
    lagging = the("replica_lagging", cluster[1].http)
    assert (lagging["queue"], lagging["node"]) == (queue, cluster[2].name)


def test_a_replica_that_is_up_but_behind(start_cluster):
    cluster = start_cluster()
    client = cluster[0].connect()
    queue = client.queue("quorum")
    client.publish(queue, "m")
    with stalled_disk(cluster[2]):
        client.publish(queue, *["m"] * 1050)
        lagging = the("replica_lagging", cluster[1].http)
        assert lagging["node"] == cluster[2].name and lagging["message"].endswith("entries behind.")
    eventually(lambda: of_kind("replica_lagging", cluster[1].http), [])


def test_a_cluster_of_two(start_cluster):
    assert "tolerates no failure" in the("two_node_cluster", start_cluster(2)[0].http)["message"]


def test_findings_of_a_kind_are_limited_and_the_rest_counted(amqp, http, vhost):
    for _ in range(53):
        amqp.queue(arguments={"x-expire": 1}, exclusive=True)
    assert len(of_kind("misspelt_argument", http, vhost)) == 50
    assert http.get("doctor", vhost)["omitted"] == {"misspelt_argument": 3}


def test_a_user_is_told_nothing_of_other_vhosts_or_of_passwords(amqp, http):
    name = unique("user")
    http.put("users", name, password="secret", tags="management")
    amqp.publish(amqp.queue(), "m")
    amqp.publish("nowhere", "m")
    user = Api(http.url, (name, "secret"))
    assert (findings(user), user.get("unroutable")) == ([], [])
    http.call("DELETE", "users", name)
