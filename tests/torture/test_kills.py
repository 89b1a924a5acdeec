"""kill -9 under load, of one node and of whole clusters."""
import signal
import time
from contextlib import ExitStack

import pytest

from support import eventually
from traffic import KINDS, Flow


@pytest.fixture
def start_flows():
    """Starts a flow for each queue type, since they share a journal and one may harm another."""
    with ExitStack() as stack:
        yield lambda nodes, **options: [stack.enter_context(Flow(nodes, kind, **options).start()) for kind in KINDS]


def await_progress(flows):
    for flow in flows:
        flow.publisher.await_confirms(200)


def assert_nothing_lost(flows):
    await_progress(flows)
    for flow in flows:
        flow.publisher.stop()
    assert [flow.finish() for flow in flows] == [[]] * len(flows)


def test_kills_at_random_moments_and_during_recovery(start_broker, start_flows, chance):
    node = start_broker()
    flows = start_flows([node])
    for _ in range(20):
        await_progress(flows)
        time.sleep(chance.uniform(0, 0.3))
        node.kill()
        for _ in range(chance.randrange(3)):
            node.launch()
            time.sleep(chance.uniform(0, 0.04))
            node.kill()
        node.start()
    assert_nothing_lost(flows)
    assert "damaged file" not in node.log()


@pytest.mark.parametrize("file, call", [("manifest-0", "ftruncate"), ("manifest-1", "ftruncate"),
                                        ("manifest-1", "fdatasync"), ("journal-1", "fdatasync")])
def test_a_kill_within_a_checkpoint(start_broker, start_flows, file, call):
    node = start_broker()
    flows = start_flows([node], sizes=[2000], window=50)
    await_progress(flows)
    node.stop()
    # Start-up syncs each of these files once, so the second sync is the one in a checkpoint.
    when = 2 if call == "fdatasync" else 1
    node.wrapper = ["strace", "-f", "-o", "/dev/null", "-P", node.data_dir / file,
                    "-e", f"trace={call}", "-e", f"inject={call}:signal=KILL:when={when}+"]
    node.start()
    while node.running:
        before = len(flows[0].publisher.confirmed)
        eventually(lambda: len(flows[0].publisher.confirmed) > before or not node.running)
    assert node.await_exit() == -signal.SIGKILL
    node.wrapper = []
    node.start()
    assert_nothing_lost(flows)


def test_a_whole_cluster_killed_at_once(start_cluster, start_flows, chance):
    cluster = start_cluster()
    flows = start_flows(cluster.nodes)
    for _ in range(6):
        await_progress(flows)
        time.sleep(chance.uniform(0, 0.3))
        for node in cluster:
            node.freeze()
        for node in cluster:
            node.kill()
        cluster.start()
    assert_nothing_lost(flows)


@pytest.mark.parametrize("kill", [False, True], ids=["stop", "kill"])
def test_a_rolling_restart(start_cluster, start_flows, kill):
    cluster = start_cluster()
    flows = start_flows(cluster.nodes)
    for node in cluster.nodes * 2:
        await_progress(flows)
        node.kill() if kill else node.stop()
        await_progress(flows[1:])  # the classic queue waits for its node
        node.start()
    assert_nothing_lost(flows)
