"""The programs in examples/ do what they say."""
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ROOT
from support import TIMEOUT, deaths


@pytest.fixture
def example(broker, vhost):
    def run(name, *arguments):
        done = subprocess.run([sys.executable, ROOT / "examples" / name, *arguments], capture_output=True, text=True,
                              env=os.environ | {"AMQP_URL": broker.url + vhost}, timeout=2 * TIMEOUT)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


def test_a_worker_does_the_tasks_that_were_sent(example, connect, vhost):
    assert example("work_queue.py", "send", "wash", "dry", "fold") == ["sent wash", "sent dry", "sent fold"]
    assert example("work_queue.py", "work", "--count", "2") == ["did wash", "did dry"]
    assert connect(vhost=vhost).consume("tasks").next().body == b"fold"


def test_a_call_gets_its_answer(example):
    with ThreadPoolExecutor() as pool:
        server = pool.submit(example, "rpc.py", "serve", "--count", "1")
        assert example("rpc.py", "call", "20") == ["2432902008176640000"]
        server.result()


def test_a_payment_that_keeps_failing_is_parked_with_its_history(example, connect, vhost):
    assert sorted(example("retry.py")) == [
        "P-1 paid", "P-2 failed, and will be tried again", "P-2 paid",
        "P-3 failed again, and is parked", *["P-3 failed, and will be tried again"] * 2]
    parked = connect(vhost=vhost).get("payments.parking-lot")
    assert parked.body == b'{"id": "P-3"}'
    assert deaths(parked) == [("payments.retry", "expired", 2), ("payments", "rejected", 2)]


def test_a_ledger_books_each_entry_once_and_in_order(example):
    lines = example("ledger.py")
    assert [line.split()[2] for line in lines if "booked ada" in line] == ["open", "deposit", "close"]
    assert lines[-1] == "0 entries are left"


def test_a_split_job_adds_up(example):
    assert example("split_job.py") == ["78498 primes below 1000000"]
