"""Queues whose every message is an entry of its own, so that a test can damage one by its number."""
from harm import snapshots
from support import eventually
from traffic import Flow

MESSAGES, SIZE, HIT = 30, 200, 12
LARGE = 100_000  # enough for a snapshot
ALL = list(range(1, MESSAGES + 1))


def filled(node, kind, size=SIZE):
    return Flow([node], kind, sizes=[size], window=1, limit=MESSAGES).fill()


def replicas(node, queue, column):
    return [row[column] for row in node.http.get("queues", "quorum", "/", queue, "status")]


def leaders(node, queue):
    rows = node.http.get("queues", "quorum", "/", queue, "status")
    return [row["Node Name"] for row in rows if row["Raft State"] == "leader"]


def await_replicated(node, queue):
    eventually(lambda: len(set(replicas(node, queue, "Last Written"))), 1)


def await_snapshots(nodes):
    eventually(lambda: all(snapshots(node) for node in nodes))


def await_sound(node, queue):
    eventually(lambda: sorted(replicas(node, queue, "Raft State")), ["follower", "follower", "leader"])
    eventually(lambda: replicas(node, queue, "Membership"), ["voter"] * 3)
