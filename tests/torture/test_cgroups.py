"""The limits of a cgroup of version 2, as files in a mount namespace. tests/image sets real ones."""
import os

import pytest


@pytest.mark.parametrize("files, memory, processors, polls", [
    ({"memory.max": "500000000", "memory.high": "max", "cpu.max": "50000 100000"}, 500e6, 1, False),
    ({"memory.max": "500000000", "memory.high": "400000000", "cpu.max": "15000 10000"}, 400e6, 2, False),
    ({"memory.max": "500000000", "cpu.max": "200000 100000"}, 500e6, 2, True),
    ({"memory.max": "500000000", "cpu.max": "max 100000"}, 500e6, 4096, True),
], ids=["half a processor", "one and a half", "two", "no quota"])
def test_the_limits_are_read(start_broker, files, memory, processors, polls):
    writes = "".join(f"echo {text} >/sys/fs/cgroup/{name}; " for name, text in files.items())
    script = f'mount -t tmpfs none /sys/fs/cgroup; {writes} exec "$@"'
    broker = start_broker(wrapper=["unshare", "--mount", "sh", "-ec", script, "sh"])
    [node] = broker.http.get("nodes")
    assert node["mem_limit"] == pytest.approx(0.6 * memory)
    assert node["processors"] == min(processors, len(os.sched_getaffinity(0)))
    assert ("does not poll" not in broker.log()) == polls
