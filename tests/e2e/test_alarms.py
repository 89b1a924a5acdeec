"""What the broker does when memory, disk or descriptors run short."""
import socket
from contextlib import ExitStack, closing

import pytest
from pika.exceptions import AMQPConnectionError

from support import QUIET, Client, eventually

NO_MEMORY = ("set_vm_memory_high_watermark", "absolute", "1000")
USUAL_MEMORY = ("set_vm_memory_high_watermark", "0.6")


class Publisher:
    """Publishes without confirms, and remembers why it is blocked."""

    def __init__(self, node):
        self.connection, self.reason = node.connect().connection, None
        self.channel = self.connection.channel()
        self.connection.add_on_connection_blocked_callback(self._on_notice)
        self.connection.add_on_connection_unblocked_callback(self._on_notice)

    def _on_notice(self, _, frame):
        self.reason = getattr(frame.method, "reason", None)

    def blocked_for(self):
        self.connection.process_data_events()
        return self.reason

    def publish_until_blocked(self):
        def publish():
            self.channel.basic_publish("", "nowhere", "")
            return self.blocked_for() is not None

        eventually(publish)
        return self.reason


@pytest.mark.parametrize("conf, reason", [
    ({"vm_memory_high_watermark.absolute": "1MB"}, "low on memory"),
    ({"total_memory_available_override_value": "1MB"}, "low on memory"),
    ({"disk_free_limit.absolute": "900PB"}, "low on disk"),
    ({"disk_free_limit.absolute": "900PB", "vm_memory_high_watermark.relative": 0}, "low on disk & memory"),
])
def test_a_configured_limit_blocks_publishers_from_the_start(start_broker, conf, reason):
    broker = start_broker(conf)
    assert Publisher(broker).publish_until_blocked() == reason
    assert "alarm raised" in broker.log()
    assert broker.try_ctl("check_local_alarms").returncode != 0


def test_publishers_resume_only_when_every_alarm_has_cleared(start_broker):
    broker = start_broker({"disk_free_limit.absolute": "900PB", "vm_memory_high_watermark.absolute": 1})
    client, publisher = broker.connect(), Publisher(broker)
    queue = client.queue()
    publisher.publish_until_blocked()
    publisher.channel.basic_publish("", queue, "held")
    broker.ctl(*USUAL_MEMORY)
    publisher.connection.sleep(QUIET)
    assert (publisher.blocked_for() is not None, client.ready(queue)) == (True, 0)
    broker.ctl("set_disk_free_limit", "1MB")
    eventually(publisher.blocked_for, None)
    assert client.consume(queue).next().body == b"held"


def test_an_alarm_holds_on_every_node_while_its_own_node_runs(start_cluster):
    a, b, c = start_cluster()
    a.ctl(*NO_MEMORY)
    publisher = Publisher(b)
    assert publisher.publish_until_blocked() == "low on memory"
    b.ctl("check_local_alarms")
    a.ctl(*USUAL_MEMORY)
    eventually(publisher.blocked_for, None)

    a.ctl(*NO_MEMORY)
    newcomer = Publisher(c.restart())
    assert newcomer.publish_until_blocked() == "low on memory"
    a.kill()
    eventually(newcomer.blocked_for, None)


def test_running_out_of_descriptors_refuses_new_connections_and_harms_no_old_one(start_broker):
    limit = 300
    broker = start_broker(wrapper=["prlimit", f"--nofile={limit}"])
    old = broker.connect()
    with ExitStack() as crowd:
        for _ in range(limit):
            crowd.enter_context(socket.create_connection((broker.host, broker.port)))
        with pytest.raises(AMQPConnectionError):
            broker.connect()
        queues = [old.queue(kind) for kind in ["classic", "quorum"] * 10]
        for queue in queues:
            old.publish(queue, "m", delivery_mode=2)
        assert [old.drain(queue) for queue in queues] == [["m"]] * 20
    assert "descriptors" in broker.log()

    def admits():
        try:
            with closing(Client(broker.parameters())):
                return True
        except AMQPConnectionError:
            return False

    eventually(admits)
