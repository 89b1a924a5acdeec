"""Many dead letters or delayed messages at once: into a wide fan-out, and from a queue that is about to go."""
import pika
import pytest

from harness import SANITIZED
from support import dead_letters_to, eventually
from test_large_work import definitions, peak_mb


@pytest.mark.parametrize("source", ["dead letters", "delayed messages"])
def test_a_burst_into_a_wide_fan_out_stays_below_the_watermark(start_broker, source):
    node = start_broker({"vm_memory_high_watermark.absolute": "2GB" if SANITIZED else "100MB"})
    document = definitions(1000, "amq.fanout")
    for queue in document["queues"]:
        queue["arguments"] = {"x-max-length": 0}  # so that only the copies on their way take memory
    node.http.post("definitions", **document)
    client = node.connect()
    witness = client.bound_queue("amq.fanout")
    if source == "dead letters":
        entrance = client.exchange("fanout")
        expiring = client.queue("classic", {"x-message-ttl": 0, "x-dead-letter-exchange": "amq.fanout"})
        client.channel.queue_bind(expiring, entrance)
    else:
        entrance = client.exchange("x-delayed-message", {"x-delayed-type": "fanout"})
        client.channel.exchange_bind("amq.fanout", entrance)
    with client.connection.channel() as channel:
        channel.tx_select()
        for number in range(400):
            channel.basic_publish(entrance, "", f"{number:<600}", pika.BasicProperties(headers={"x-delay": 1}))
        channel.tx_commit()
    assert [int(message.body) for message in client.consume(witness).take(400)] == list(range(400))
    assert SANITIZED or peak_mb(node) < 100


@pytest.mark.parametrize("ending", ["close", "crash"])
def test_an_exclusive_queue_passes_on_its_dead_letters_before_it_goes(broker, amqp, ending):
    dead, owner = amqp.queue(), broker.connect(amqp.vhost)
    queue = owner.queue("classic", dead_letters_to(dead), durable=False, exclusive=True)
    owner.publish(queue, *["m" * 100_000] * 200, delivery_mode=2)
    owner.consume(queue).take(200)[-1].nack(multiple=True, requeue=False)
    getattr(owner, ending)()
    eventually(lambda: amqp.has_queue(queue), False)
    assert amqp.ready(dead) == 200


def test_an_exclusive_queue_goes_although_its_dead_letters_cannot(broker, amqp):
    full, owner = amqp.queue("classic", {"x-max-length": 0, "x-overflow": "reject-publish"}), broker.connect(amqp.vhost)
    queue = owner.queue("classic", {"x-message-ttl": 0} | dead_letters_to(full), durable=False, exclusive=True)
    owner.publish(queue, "m")
    owner.crash()
    eventually(lambda: amqp.has_queue(queue), False)
    assert f"{amqp.describe(queue)} is being deleted with 1 dead letters" in broker.log()
