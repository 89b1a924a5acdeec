"""The application of test_celery.py. A worker finds its broker in AMQP_URL."""
import os
import threading
from pathlib import Path

from celery import Celery


def make_app(url):
    made = Celery(broker=url, backend="rpc://", set_as_current=False)
    made.conf.update(task_acks_late=True, task_queue_max_priority=10, worker_prefetch_multiplier=1)
    return made


app = make_app(os.environ.get("AMQP_URL"))


@app.task(name="note")
def note(journal, word):
    with open(journal, "a") as file:
        print(word, file=file)
    return word


@app.task(name="succeed_at_third_try", bind=True)
def succeed_at_third_try(task):
    if task.request.retries < 2:
        raise task.retry(countdown=0.05)
    return task.request.retries + 1


@app.task(name="wait_at_gate", bind=True)
def wait_at_gate(task, gate):
    """The first worker to run this never finishes it."""
    if not Path(gate).exists():
        Path(gate).touch()
        threading.Event().wait()
    return {"redelivered": task.request.delivery_info["redelivered"]}
