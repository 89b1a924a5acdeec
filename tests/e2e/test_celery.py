"""A real Celery application, whose workers are Debian's unmodified Celery."""
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from celery_tasks import make_app
from support import TIMEOUT, eventually


@pytest.fixture
def url(broker, vhost):
    return broker.url + vhost


@pytest.fixture
def app(url):
    with make_app(url) as app:
        yield app


@pytest.fixture
def start_worker(url):
    workers = []

    def start():
        command = [sys.executable, "-B", "-m", "celery", "-A", "celery_tasks", "worker", "--pool=threads",
                   "--concurrency=1", "--without-mingle", f"--hostname=worker{len(workers)}@localhost"]
        workers.append(subprocess.Popen(command, cwd=Path(__file__).parent, env=os.environ | {"AMQP_URL": url}))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


def test_priorities_retries_countdowns_inspection_and_a_killed_worker(app, start_worker, tmp_path):
    journal, gate = tmp_path / "journal", tmp_path / "gate"

    def note(word, **options):
        return app.send_task("note", [str(journal), word], **options)

    waiting = [note("low", priority=1), note("high", priority=9), note("middle", priority=5)]
    worker = start_worker()
    assert [result.get(TIMEOUT) for result in waiting] == ["low", "high", "middle"]
    assert journal.read_text().split() == ["high", "middle", "low"]

    # The worker holds a task that is not due, and raises its prefetch of 1 to get others meanwhile.
    note("next week", countdown=7 * 24 * 3600)
    assert note("soon", countdown=0.2).get(TIMEOUT) == "soon"
    assert app.send_task("succeed_at_third_try").get(TIMEOUT) == 3
    eventually(lambda: app.control.inspect(["worker0@localhost"]).ping(), {"worker0@localhost": {"ok": "pong"}})

    interrupted = app.send_task("wait_at_gate", [str(gate)])
    eventually(gate.exists)
    worker.send_signal(signal.SIGKILL)
    start_worker()
    assert interrupted.get(TIMEOUT) == {"redelivered": True}
