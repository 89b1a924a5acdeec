"""`coneyctl migrate` from a real RabbitMQ."""
import json
import subprocess
from contextlib import ExitStack

from harness import BUILD, run_program
from links import numbers
from load import Publisher, Receiver
from support import bodies, dead_letters_to, deaths, eventually
from traffic import KINDS

BACKLOG = 333_334  # in each type of queue
LONG = {"timeout": 1200}


def migrate(rabbit, vhost):
    return ["migrate", "--from", f"http://guest:guest@{rabbit.host}:{rabbit.http_port}", "--vhost", vhost]


def bench(broker, vhost, kind, flags):
    """It fails unless its messages are all there, whole and in order."""
    done = run_program("coney-bench", "--uri", f"amqp://guest:guest@{broker.host}:{broker.port}/{vhost}", "--quiet",
                       "--queue", kind, "--queue-type", kind, "--size", 100, "--messages", BACKLOG, "--timeout", 300,
                       *flags.split(), **LONG)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_million_messages_move_while_their_publishers_run(rabbit, vhost, start_broker):
    coney = start_broker()
    for kind in KINDS:
        bench(rabbit, vhost, kind, "--consumers 0 --persistent --properties --confirms 10000")
    publishers = {kind: Publisher(rabbit, vhost, kind, window=1) for kind in KINDS}
    with ExitStack() as stack:
        for publisher in publishers.values():
            publisher.start()
            stack.callback(setattr, publisher, "stopping", True)
        command = [BUILD / "coneyctl", "--data-dir", coney.data_dir, *migrate(rabbit, vhost)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as terminal:
            eventually(lambda: coney.http.get("migration").get("moved", 0) > 10_000)
            terminal.kill()
        coney.restart()
        done = coney.try_ctl(*migrate(rabbit, vhost), **LONG)
        print(done.stdout, done.stderr)
        assert done.returncode == 0 and " to go" in done.stderr
        assert coney.http.get("migration")["moved"] >= 3 * BACKLOG
        assert len(coney.http.get("migration")["clients"]) >= len(publishers)
        for publisher in publishers.values():
            publisher.await_confirms(10)
            publisher.stop()
    print(coney.ctl("migrate", "--finish"))

    for kind, publisher in publishers.items():
        bench(coney, vhost, kind, "--producers 0 --prefetch 1000" + " --stream-offset first" * (kind == "stream"))
        receiver = Receiver(coney, vhost, kind, kind)
        receiver.offset = BACKLOG if kind == "stream" else None
        receiver.start()
        receiver.await_number(max(publisher.confirmed))
        receiver.stop()
        assert receiver.order[:len(publisher.confirmed)] == publisher.confirmed
        assert receiver.deliveries == len(receiver.seen)
        left = rabbit.http.get("queues", vhost, kind)["messages"]
        assert left >= BACKLOG if kind == "stream" else left == 0


def test_consumers_switch_first_and_dead_letters_keep_their_history(rabbit, vhost, start_broker):
    coney, old = start_broker(), rabbit.connect(vhost)
    parked = old.queue("quorum")
    orders = old.queue("quorum", {"x-delivery-limit": 2} | dead_letters_to(parked))
    old.publish(orders, "poison", *numbers(5))
    old.channel.basic_reject(old.get(orders).method.delivery_tag, requeue=False)
    worker = rabbit.connect(vhost)
    worker.consume(orders, prefetch=1).next()
    old.queue(exclusive=True, durable=False)

    eventually(lambda: rabbit.http.get("queues", vhost, orders).get("consumers"), 1)
    report = json.loads(coney.ctl(*migrate(rabbit, vhost), "--check", "--formatter", "json"))
    assert (report["product"], report["obstacles"], report["differences"]) == ("RabbitMQ", [], [])
    assert sorted(queue["state"] for queue in report["queues"]) == ["ready", "staying", "waiting"]

    coney.ctl(*migrate(rabbit, vhost))
    new = coney.connect(vhost)
    assert (new.ready(parked), new.ready(orders), old.ready(orders)) == (1, 0, 4)
    assert deaths(new.get(parked, auto_ack=True)) == [(orders, "rejected", 1)]
    worker.close()
    eventually(lambda: new.ready(orders), 5)
    messages = [new.get(orders, auto_ack=True) for _ in range(5)]
    assert bodies(messages) == numbers(5)
    assert not any((message.properties.headers or {}).get("x-delivery-count") for message in messages)
    old.close()
    assert "6 messages were moved" in coney.ctl("migrate", "--finish")
    assert sorted(queue["name"] for queue in rabbit.http.get("queues", vhost)) == sorted([orders, parked])


def test_cancels_cost_no_delivery_and_a_stream_that_was_just_filled_is_copied_whole(rabbit, vhost, start_broker):
    coney, count = start_broker(), 30_000
    rabbit.http.put("policies", vhost, "once", pattern="quorum", definition={"delivery-limit": 0})
    for kind in "quorum", "stream":
        bench(rabbit, vhost, kind, f"--consumers 0 --persistent --confirms 10000 --messages {count}")
    for _ in range(3):
        coney.ctl(*migrate(rabbit, vhost), "--no-wait")
        eventually(lambda: all(queue["name"] != "quorum" or queue["state"] != "starting"
                               for queue in coney.http.get("migration")["queues"]))
        coney.ctl("migrate", "--cancel")
    coney.ctl(*migrate(rabbit, vhost), **LONG)
    assert [coney.http.get("queues", vhost, kind)["messages"] for kind in ("quorum", "stream")] == [count, count]
