"""Only time that has really passed expires anything."""
import time
from datetime import datetime, timedelta, timezone

import pytest
import requests

from dates import HOUR, set_date
from support import bodies, dead_letters_to, eventually

PERSISTENT = {"delivery_mode": 2}
HALF_AN_HOUR_MS = HOUR * 500
MORTAL = {"x-message-ttl": HALF_AN_HOUR_MS, "x-expires": HALF_AN_HOUR_MS}


def wait_until(moment):
    eventually(lambda: time.monotonic() > moment)


def step_date(node, offset_s):
    """Returns once the node has seen the new date."""
    set_date(node, offset_s)
    eventually(lambda: abs(node_date(node) - time.time() - offset_s) < 600)


def node_date(node):
    lines = requests.get(node.metrics_url).text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("process_start_time_seconds"))


def findings(node, kind):
    return [finding for finding in node.http.get("doctor")["findings"] if finding["kind"] == kind]


@pytest.fixture
def dated_broker(new_broker):
    broker = new_broker()
    set_date(broker, 0)
    return broker.start()


@pytest.fixture
def skewed_cluster(new_cluster):
    """The date of its last node is an hour ahead."""
    cluster = new_cluster()
    set_date(cluster[2], HOUR)
    return cluster.start()


def test_a_leader_whose_date_is_ahead_expires_nothing(skewed_cluster):
    a, b, c = skewed_cluster
    client = a.connect()
    queues = [client.queue("quorum", MORTAL) for _ in range(8)]
    for queue in queues:
        client.publish(queue, "1", "2")
    a.stop()
    eventually(lambda: c.name in {b.http.get("queues", "/", queue).get("leader") for queue in queues})
    assert [b.connect().drain(queue) for queue in queues] == [["1", "2"]] * 8


def test_a_cluster_that_starts_on_a_new_machine_believes_the_earliest_date(start_cluster):
    cluster = start_cluster()
    client = cluster[2].connect()
    queues = [client.queue(kind, MORTAL) for kind in ("classic", "quorum")]
    for queue in queues:
        client.publish(queue, "m", **PERSISTENT)
    for node in cluster:
        node.kill()
        (node.data_dir / "clock").unlink(missing_ok=True)
    set_date(cluster[2], HOUR)
    client = cluster.start()[2].connect()
    assert [client.drain(queue) for queue in queues] == [["m"], ["m"]]


def test_the_doctor_and_the_metrics_name_a_node_whose_date_disagrees(skewed_cluster):
    for node in skewed_cluster:
        eventually(lambda: [finding["node"] for finding in findings(node, "clock_skew")], [skewed_cluster[2].name])
    assert "3600 s ahead" in skewed_cluster[0].try_ctl("doctor").stdout
    lines = requests.get(skewed_cluster[2].metrics_url).text.splitlines()
    skew = next(float(line.split()[1]) for line in lines if line.startswith("coney_clock_skew_seconds"))
    assert skew == pytest.approx(HOUR, abs=2)
    set_date(skewed_cluster[2], 0)
    eventually(lambda: findings(skewed_cluster[0], "clock_skew"), [])


def test_a_step_forward_ends_no_lifetime(dated_broker, kind):
    client = dated_broker.connect()
    mortal, retrying = client.queue(kind, MORTAL), client.queue(kind, {"x-delayed-retry-type": "all",
                                                                       "x-delayed-retry-min": HALF_AN_HOUR_MS})
    client.publish(mortal, "m")
    client.publish(retrying, "m")
    client.get(retrying).reject()
    delayed = client.bound_queue(later := client.exchange("x-delayed-message", {"x-delayed-type": "fanout"}))
    client.publish("", "late", exchange=later, headers={"x-delay": HALF_AN_HOUR_MS})
    step_date(dated_broker, HOUR)
    client.publish(mortal, "n")
    client.publish("", "soon", exchange=later, headers={"x-delay": 1})
    eventually(lambda: client.ready(delayed) > 0)
    assert [client.drain(queue) for queue in (mortal, retrying, delayed)] == [["m", "n"], [], ["soon"]]


def test_a_step_forward_trims_no_stream_and_a_reader_still_finds_its_date(dated_broker):
    client = dated_broker.connect()
    stream = client.queue("stream", {"x-max-age": "30m", "x-stream-max-segment-size-bytes": 1})
    client.publish(stream, "0", "1")
    step_date(dated_broker, HOUR)
    client.publish(stream, "2")
    step_date(dated_broker, 0)
    client.publish(stream, "3")
    now = datetime.now(timezone.utc)

    def first_from(start):
        reader = dated_broker.connect().consume(stream, 9, arguments={"x-stream-offset": start})
        return None if reader.is_idle() else bodies(reader.take(1))

    for start in "first", "10m", now - timedelta(minutes=10):
        eventually(lambda: first_from(start), ["0"])
    eventually(lambda: first_from(now + timedelta(minutes=10)), None)


def test_a_step_back_holds_up_no_retry_queue(dated_broker, kind):
    client = dated_broker.connect()
    due = client.queue()
    waiting = client.queue(kind, {"x-message-ttl": 1000} | dead_letters_to(due))
    client.publish(waiting, "before")
    step_date(dated_broker, -HOUR)
    client.publish(waiting, "after")
    assert bodies(client.consume(due).take(2)) == ["before", "after"]


@pytest.mark.parametrize("offset_s", [HOUR, -HOUR])
def test_a_date_that_is_set_while_the_broker_is_down_is_not_taken_for_downtime(dated_broker, offset_s):
    client = dated_broker.connect()
    lasting, brief = client.queue("quorum", MORTAL), client.queue("quorum", {"x-message-ttl": 1000})
    client.publish(lasting, "m")
    client.publish(brief, "m")
    published = time.monotonic()
    dated_broker.stop()
    set_date(dated_broker, offset_s)
    wait_until(published + 1.2)
    client = dated_broker.start().connect()
    assert (client.drain(lasting), client.drain(brief)) == (["m"], [])


@pytest.mark.parametrize("absence", ["stop", "kill", "freeze"])
def test_time_in_which_no_client_could_use_a_queue_does_not_count_towards_x_expires(start_broker, absence):
    broker = start_broker()
    client = broker.connect()
    queues = [client.queue(kind, {"x-expires": 3000}) for kind in ("classic", "quorum")]
    for queue in queues:
        client.publish(queue, "m", **PERSISTENT)
    used = time.monotonic()
    wait_until(used + 1.2)
    getattr(broker, absence)()
    wait_until(used + 3.5)
    broker.thaw() if absence == "freeze" else broker.start()
    client = broker.connect()
    assert [client.ready(queue) for queue in queues] == [1, 1]
    eventually(lambda: broker.http.get("queues"), [])
    assert f"deleting {client.describe(queues[0])} with 1 messages: it has been unused" in broker.log()


def test_x_expires_goes_on_counting_after_a_clean_stop(start_broker):
    broker = start_broker()
    unused = broker.connect().queue(arguments={"x-expires": 13_000})
    wait_until(time.monotonic() + 3)
    fresh = broker.restart().connect().queue(arguments={"x-expires": 11_500})
    eventually(lambda: [queue["name"] for queue in broker.http.get("queues") if queue["name"] == unused], [])
    assert broker.connect().has_queue(fresh)


def test_a_message_keeps_the_ttl_that_it_came_with(start_broker, kind):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue(kind)
    client.publish(queue, "for ever", **PERSISTENT)
    broker.http.put("policies", "/", "ttl", pattern=".*", definition={"message-ttl": HALF_AN_HOUR_MS})
    client.publish(queue, "for long", **PERSISTENT)
    broker.http.put("policies", "/", "ttl", pattern=".*", definition={"message-ttl": 1})
    client.publish(queue, "brief", **PERSISTENT)
    broker.http.call("DELETE", "policies", "/", "ttl")
    client.publish(queue, "for ever too", **PERSISTENT)
    assert broker.restart(kill=True).connect().drain(queue) == ["for ever", "for long", "for ever too"]
