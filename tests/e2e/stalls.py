"""A disk that is slow, or hangs under a running broker."""
import subprocess
from contextlib import contextmanager

import pytest

from support import TIMEOUT


def slow_down_disk(broker, sync_ms):
    """From its next start."""
    broker.wrapper = ["strace", "--daemonize", "--seccomp-bpf", "--follow-forks", "--output=/dev/null",
                      "--trace=fdatasync", f"--inject=fdatasync:delay_exit={sync_ms}ms"]
    broker.env = broker.env | {"ASAN_OPTIONS": "detect_leaks=0"}  # which needs ptrace itself


@contextmanager
def stalled_disk(broker):
    """No sync of the broker's returns inside this block."""
    command = ["strace", "--follow-forks", "--output=/dev/null", f"--attach={broker.process.pid}",
               "--trace=fdatasync,fsync", f"--inject=fdatasync,fsync:delay_enter={4 * TIMEOUT}s"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        try:
            said = tracer.stderr.readline()
            if "not permitted" in said:
                pytest.skip("this user may not trace a running process")
            assert "attached" in said, said
            yield
        finally:
            tracer.kill()
