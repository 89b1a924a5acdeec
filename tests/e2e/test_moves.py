"""A move or a replay destroys nothing, copies nothing, takes only what was meant, and says why it stopped."""
import pytest
from stalls import slow_down_disk, stalled_disk
from support import Api, dead_letters_to, deaths, eventually
from test_troubleshooting import fill, outcome, payloads, run


@pytest.fixture
def amqp(connect, vhost):
    return connect(vhost=vhost)


@pytest.mark.parametrize("kind, limit", [
    ("classic", {"x-max-length": 10}),
    ("quorum", {"x-max-length": 10}),
    ("classic", {"x-max-length-bytes": 10}),
    ("quorum", {"x-max-length": 10, "x-overflow": "reject-publish"}),
    ("classic", {"x-max-length": 10, "x-overflow": "reject-publish-dlx"}),
])
def test_a_move_stops_before_it_would_push_anything_out(amqp, http, vhost, kind, limit):
    source, dead = amqp.queue(kind), amqp.queue()
    destination = amqp.queue(kind, limit | dead_letters_to(dead))
    amqp.publish(destination, *"abcdefgh")
    numbers = fill(amqp, source, 150)
    done = run(http, vhost, source, "move", destination=destination)
    assert (amqp.drain(destination), amqp.drain(dead)) == (list("abcdefgh01"), [])
    assert payloads(http, vhost, source, count=200) == numbers[2:]
    assert (done["state"], done["moved"], done["remaining"]) == ("failed", 2, 148)
    assert "it is full, at its limit of 10" in done["error"] and "148 messages remain" in done["reason"]


def test_a_move_stops_before_a_stream_would_drop_its_oldest(amqp, http, vhost):
    source = amqp.queue()
    stream = amqp.queue("stream", {"x-max-length-bytes": 10000, "x-stream-max-segment-size-bytes": 1000})
    amqp.publish(source, *["m" * 1000] * 30)
    done = run(http, vhost, source, "move", destination=stream)
    assert done["state"] == "failed" and len(payloads(http, vhost, stream)) == done["moved"] == 30 - amqp.ready(source)


@pytest.mark.parametrize("arguments", [{}, {"x-dead-letter-exchange": "amq.direct"}])
def test_nothing_is_moved_to_a_queue_that_would_expire_it_at_once(amqp, http, vhost, kind, arguments):
    source = amqp.queue(kind)
    amqp.publish(source, "m")
    done = run(http, vhost, source, "move", destination=amqp.queue(kind, arguments | {"x-message-ttl": 0}))
    assert (done["moved"], amqp.drain(source)) == (0, ["m"]) and "TTL of 0" in done["error"]


def test_a_replay_into_a_full_queue_that_dead_letters_what_it_refuses_copies_nothing(amqp, http, vhost):
    parked = amqp.queue()
    work = amqp.queue(arguments={"x-max-length": 1, "x-overflow": "reject-publish-dlx"} | dead_letters_to(parked))
    for _ in range(3):
        amqp.publish(work, "m")
        amqp.get(work).reject(requeue=False)
    amqp.publish(work, "occupant")
    eventually(lambda: amqp.ready(parked), 3)
    for _ in range(2):
        assert run(http, vhost, parked, "replay")["moved"] == 0
    assert amqp.consume(work).take(1) and amqp.ready(parked) == 3


def test_a_dead_letter_that_was_moved_back_may_go_the_same_way_again(amqp, http, vhost, kind):
    parked = amqp.queue(kind)
    second = amqp.queue(kind, {"x-message-ttl": 50} | dead_letters_to(parked))
    first = amqp.queue(kind, {"x-message-ttl": 50} | dead_letters_to(second))
    amqp.publish(first, "m")
    for _ in range(2):
        eventually(lambda: amqp.ready(parked), 1)
        assert run(http, vhost, parked, "move", destination=first)["moved"] == 1
    assert deaths(amqp.consume(parked).next())[:2] == [(second, "expired", 3), (first, "expired", 3)]


def test_a_moved_message_still_goes_round_a_cycle_only_once(amqp, http, vhost):
    exchange = amqp.exchange("fanout")
    parked = amqp.bound_queue(exchange)
    looping = amqp.queue(arguments={"x-message-ttl": 0, "x-dead-letter-exchange": exchange})
    amqp.channel.queue_bind(looping, exchange)
    amqp.publish(looping, "m")
    eventually(lambda: amqp.ready(parked), 1)
    assert run(http, vhost, parked, "replay")["moved"] == 1
    consumer = amqp.consume(parked)
    assert deaths(consumer.next()) == [(looping, "expired", 2)] and consumer.is_idle()


def test_an_id_does_not_name_a_message_of_a_queue_that_was_made_anew(amqp, http, vhost, kind):
    source, destination = amqp.queue(kind), amqp.queue(kind)
    amqp.publish(source, "m")
    [seen] = http.post("queues", vhost, source, "browse")["messages"]
    amqp.channel.queue_delete(source)
    amqp.publish(amqp.queue(kind, name=source), "m")
    done = run(http, vhost, source, "move", destination=destination, match={"ids": [seen["id"]]})
    assert (done["moved"], amqp.ready(source)) == (0, 1) and "No such message" in done["reason"]


def test_a_header_value_matches_exactly_unless_asked_otherwise(amqp, ctl, vhost):
    source, destination = amqp.queue(), amqp.queue()
    for tenant in ["t1", "t10", "t11", "u1"]:
        amqp.publish(source, tenant, headers={"tenant": tenant})
    ctl("-p", vhost, "move_messages", source, destination, "--header-value", "t1")
    assert amqp.drain(destination) == ["t1"]
    ctl("-p", vhost, "move_messages", source, destination, "--header-value-contains", "t1")
    assert amqp.drain(destination) == ["t10", "t11"]
    said = ctl("-q", "-p", vhost, "move_messages", source, destination, "--body", "x")
    assert said == "Moved 0 messages\nNo message matched. 1 message remains in the source.\n"


def test_a_filter_that_is_empty_or_misspelt_is_refused(broker, amqp, http, vhost):
    source, destination = amqp.queue(), amqp.queue()
    amqp.publish(source, "m")
    for option in ["--body", "--routing-key", "--header", "--header-value", "--header-value-contains", "--ids"]:
        refused = broker.try_ctl("-p", vhost, "move_messages", source, destination, option, "")
        assert refused.returncode != 0 and "must be" in refused.stderr
    for request in [{"match": {}}, {"match": {"body": None}}, {"match": {"ids": []}}, {"filter": {"body": "x"}}]:
        body = request | {"destination": destination}
        assert http.request("POST", "queues", vhost, source, "move", json=body).status_code == 400
    assert amqp.ready(source) == 1


def test_a_replay_says_why_it_leaves_each_message_and_trusts_no_publisher(amqp, http, vhost):
    parked, victim = amqp.queue(), amqp.queue()
    gone = amqp.queue(arguments={"x-message-ttl": 0} | dead_letters_to(parked))
    amqp.publish(gone, "orphan")
    amqp.channel.queue_delete(gone)
    amqp.publish(parked, "plain", "plain")
    amqp.publish(parked, "forged", headers={"x-death": [{"queue": victim, "exchange": "payments"}]})
    done = run(http, vhost, parked, "replay")
    assert (done["moved"], done["skipped"], amqp.ready(victim)) == (0, 4, 0)
    assert done["skipped_by_reason"] == {"never_died": 2, "published_history": 1, "queue_gone": 1}
    assert "Skipped 1: died in a queue that no longer exists." in done["reason"]


def test_a_running_move_ends_when_its_user_loses_the_right(start_broker):
    broker = start_broker()
    client, http = broker.connect(), broker.http
    source, destination = client.queue(), client.queue()
    fill(client, source, 3000)
    http.put("users", "ops", password="secret", tags="management")
    http.put("permissions", "/", "ops", configure="", write=".*", read=".*")
    slow_down_disk(broker, 100)
    http = broker.restart().http
    transfer = Api(http.url, ("ops", "secret")).post("queues", "/", source, "move", destination=destination)
    http.put("permissions", "/", "ops", configure="", write=".*", read="")
    done = outcome(http, transfer)
    assert done["state"] == "failed" and "read access" in done["error"]
    assert 0 < broker.connect().ready(source) == 3000 - done["moved"]


def test_a_running_move_waits_while_there_is_an_alarm(start_broker):
    broker = start_broker()
    client, http = broker.connect(), broker.http
    source, destination = client.queue(), client.queue()
    fill(client, source, 1000)
    with stalled_disk(broker):
        transfer = http.post("queues", "/", source, "move", destination=destination)
        broker.ctl("set_vm_memory_high_watermark", "absolute", "1")
    assert client.consume(client.queue()).is_idle()
    waiting = http.get("transfers", "/", transfer["id"])
    assert (waiting["state"], waiting["reason"]) == ("running", "Waiting, because a node is low on memory.")
    assert waiting["moved"] <= 256
    broker.ctl("set_vm_memory_high_watermark", "0.6")
    assert outcome(http, transfer)["moved"] == 1000


def assert_each_is_in_one_queue(http, queues, numbers):
    found = [payload for queue in queues for payload in payloads(http, "/", queue, count=1000)]
    assert sorted(found) == sorted(numbers)


def test_a_clean_stop_during_a_move_leaves_no_message_in_both_queues(new_broker, kind):
    broker = new_broker()
    slow_down_disk(broker, 30)
    client = broker.start().connect()
    queues = client.queue(kind), client.queue(kind)
    numbers = fill(client, queues[0], 5000)
    transfer = broker.http.post("queues", "/", queues[0], "move", destination=queues[1])
    eventually(lambda: broker.http.get("transfers", "/", transfer["id"])["moved"] > 0)
    http = broker.restart().http
    eventually(lambda: [http.get("queues", "/", queue).get("messages") for queue in queues], [0, 5000])
    assert_each_is_in_one_queue(http, queues, numbers)


@pytest.mark.parametrize("stopped", [0, 1], ids=["source", "destination"])
def test_nor_does_a_clean_stop_of_the_node_of_either_queue(new_cluster, stopped):
    cluster = new_cluster()
    slow_down_disk(cluster[1], 100)
    cluster.start()
    queues = [node.connect().queue() for node in cluster[:2]]
    numbers = fill(cluster[0].connect(), queues[0], 5000)
    http = cluster[2].http
    transfer = http.post("queues", "/", queues[0], "move", destination=queues[1])
    eventually(lambda: http.get("transfers", "/", transfer["id"])["moved"] > 0)
    cluster[stopped].restart()
    outcome(http, transfer)
    eventually(lambda: [http.get("queues", "/", queue)["state"] for queue in queues], ["running"] * 2)
    assert_each_is_in_one_queue(http, queues, numbers)
