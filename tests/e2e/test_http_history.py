"""Rates and the last minute's samples: what happens later does not change them."""
import time

from dates import HOUR, set_date
from history import PERIOD_MS, await_sample, sample_near, samples
from support import eventually


def test_the_past_survives_a_deletion_and_a_new_leader_whatever_the_dates_of_the_nodes(new_cluster):
    cluster = new_cluster()
    a, b, c = cluster
    set_date(a, -HOUR)
    set_date(b, HOUR)
    cluster.start()
    for vhost in ["kept", "doomed"]:
        c.http.put("vhosts", vhost)
    client, other = b.connect("kept"), a.connect("doomed")
    client.publish(client.queue("quorum", name="moved"), *"abc")
    client.publish(client.queue(name="deleted"), *"de")
    other.publish(other.queue(), "f")
    expected = {("overview",): 6, ("vhosts", "kept"): 5, ("queues", "kept", "moved"): 3}
    moment = await_sample(c, 6, "overview")
    assert abs(moment - time.time() * 1000) < 60_000

    def past():
        return {path: sample_near(samples(c, *path), moment) for path in expected}

    assert past() == expected
    c.http.call("DELETE", "queues", "kept", "deleted")
    c.http.call("DELETE", "vhosts", "doomed")
    assert c.http.get("queues", "kept", "moved")["leader"] == b.name
    b.ctl("drain")
    eventually(lambda: c.http.get("queues", "kept", "moved")["leader"] in (a.name, c.name))
    assert past() == expected
    assert c.http.get("overview")["queue_totals"]["messages_ready"] == 3
    assert c.http.get("queues", "kept", "moved")["message_stats"]["publish"] == 3


def test_the_first_rate_that_is_read_is_that_of_the_last_seconds(start_broker):
    broker = start_broker()
    idle, busy = broker.connect(heartbeat=0), broker.connect(heartbeat=0)
    queue = idle.queue()
    idle.publish(queue, "x" * 100_000)
    time.sleep(2 * PERIOD_MS / 1000)  # reading the rate earlier would make it no first reading
    busy.publish(queue, "x" * 50_000)
    rates = {row["recv_oct"] > 100_000: row["recv_oct_details"]["rate"] for row in broker.http.get("connections")}
    assert rates[True] == 0 and rates[False] > 4000
    assert broker.http.get("overview")["churn_rates"]["connection_created_details"]["rate"] == 0
