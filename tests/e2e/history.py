"""Reading the samples behind the console's charts."""
from support import eventually

PERIOD_MS = 5000


def samples(node, *path):
    """The ready messages of the overview, a vhost or a queue, by timestamp."""
    answer = node.http.call("GET", *path, params={"lengths_age": 60, "lengths_incr": 5})
    details = answer.get("queue_totals", answer).get("messages_ready_details", {})
    return {sample["timestamp"]: sample["sample"] for sample in details.get("samples", [])}


def sample_near(by_timestamp, timestamp):
    """Timestamps come from two readings of the clock, so they vary a little."""
    return next((value for at, value in by_timestamp.items() if abs(at - timestamp) < PERIOD_MS / 10), None)


def await_sample(node, value, *path):
    """The timestamp of the first sample with this value."""
    eventually(lambda: value in samples(node, *path).values())
    return min(at for at, sample in samples(node, *path).items() if sample == value)
