"""A search goes through ten million messages, in bounded memory, while the broker serves others."""
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import SANITIZED, run_program

COUNT = 10_000_000


def search(http, queue, match):
    found, scanned, position = [], 0, None
    while True:
        page = http.post("queues", "/", queue, "browse", match=match, position=position)
        found, scanned, position = found + page["messages"], scanned + page["scanned"], page["next_position"]
        if position is None:
            return [message["payload"] for message in found], scanned


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_the_first_and_the_last_of_ten_million_are_found(start_broker, kind):
    broker = start_broker()
    client = broker.connect(heartbeat=0)
    queue, other = client.queue(kind), client.queue()
    client.publish(queue, "first", message_id="wanted", delivery_mode=2)
    filled = run_program("coney-bench", "--uri", broker.url, "--queue", queue, "--queue-type", kind, "--consumers", 0,
                         "--messages", COUNT - 2, "--persistent", "--confirms", 10_000, "--quiet", timeout=400)
    assert filled.returncode == 0, filled.stdout + filled.stderr
    client.publish(queue, "last", message_id="wanted", delivery_mode=2)

    before_mb, round_trips = broker.resident_mb(), 0
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(search, broker.http, queue, {"message_id": "wanted"})
        while not searching.done():
            client.publish(other, "meanwhile")
            round_trips += client.drain(other) == ["meanwhile"]
            time.sleep(0.01)
    assert searching.result() == (["first", "last"], COUNT)
    assert round_trips > 10 and client.ready(queue) == COUNT
    assert SANITIZED or broker.resident_mb() < before_mb + 200
