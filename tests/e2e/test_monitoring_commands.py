"""What monitors and scripts read of queues, virtual hosts, logins and the log, under RabbitMQ's names."""
import json
import re
import subprocess

import pika
import pytest
import requests
from harness import BUILD
from support import eventually, unique


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_the_head_timestamp_is_that_of_the_oldest_message_ready_or_unacknowledged(start_broker, kind):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue(kind)

    def member(name="head_message_timestamp"):
        return broker.http.get("queues", "/", queue).get(name, "absent")

    def scraped():
        texts = [requests.get(broker.metrics_url + path).text
                 for path in ["/per-object", "/detailed?family=queue_metrics"]]
        return re.findall(r"queue_head_message_timestamp\{.*\} (.*)", "".join(texts))

    eventually(member, None)
    assert scraped() == []
    for seconds in [1000, 2000, None]:
        client.publish(queue, "body", timestamp=seconds, delivery_mode=2)
    eventually(member, 1000)
    assert scraped() == ["1000", "1000"]
    broker.ctl("stop_app")
    broker.ctl("start_app")
    eventually(lambda: broker.ctl("-s", "list_queues", "head_message_timestamp"), "1000\n")
    channel = broker.connect().channel
    first = channel.basic_get(queue)[0]
    assert member() == 1000
    channel.basic_ack(first.delivery_tag)
    eventually(member, 2000)
    channel.basic_reject(channel.basic_get(queue)[0].delivery_tag)
    eventually(lambda: member("messages_ready_returned"), 1)
    channel.basic_get(queue, auto_ack=True)
    eventually(lambda: (member(), member("messages"), member("messages_ready_returned")), (None, 1, 0))


def test_dead_letters_that_wait_for_a_target_have_their_bytes_counted(start_broker):
    broker = start_broker()
    client = broker.connect()
    client.channel.queue_declare("source", durable=True, arguments={
        "x-queue-type": "quorum", "x-dead-letter-exchange": "missing", "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish", "x-message-ttl": 0})
    client.publish("source", "12345", "678")
    eventually(lambda: broker.ctl("-s", "list_queues", "messages_dlx", "message_bytes_dlx"), "2\t8\n")
    assert broker.try_ctl("delete_queue", "--force", "source").returncode == 0 and broker.http.get("queues") == []


def test_unresponsive_queues_of_one_node_and_those_that_come_back_in_time(start_cluster):
    a, _, c = start_cluster()
    queue = c.connect().queue("classic")
    c.stop()
    eventually(lambda: a.ctl("-s", "list_unresponsive_queues"), queue + "\n")
    assert a.ctl("-s", "list_unresponsive_queues", "--local") == ""
    assert a.ctl("-s", "list_unresponsive_queues", "--local", "-n", c.name) == queue + "\n"
    c.launch()
    assert a.ctl("-s", "list_unresponsive_queues", "--queue-timeout", "30") == ""


def test_a_vhost_counts_the_bytes_of_its_connections_past_and_present(start_broker):
    broker = start_broker()
    broker.http.put("vhosts", "idle")
    client = broker.connect()
    queue = client.queue()
    client.publish(queue, "x" * 50000, "x" * 50000)
    client.channel.basic_get(queue, auto_ack=True)

    def counted(vhost):
        row = broker.http.get("vhosts", vhost)
        return row["recv_oct"] // 10000, row["send_oct"] // 10000

    assert counted("/") == (10, 5) and broker.http.get("vhosts", "/")["recv_oct_details"]["rate"] > 0
    client.connection.close()
    eventually(lambda: broker.http.get("connections"), [])
    assert (counted("/"), counted("idle")) == ((10, 5), (0, 0))
    broker.connect()
    broker.ctl("delete_vhost", "/")
    broker.ctl("add_vhost", "/")
    assert counted("/") == (0, 0)


def test_logins_are_counted_by_source_while_that_is_tracked_and_only_the_latest(start_broker):
    broker = start_broker()

    def refuse(user):
        with pytest.raises(pika.exceptions.ProbableAuthenticationError):
            pika.BlockingConnection(pika.URLParameters(f"amqp://{user}:wrong@{broker.host}:{broker.port}"))

    def sources():
        return [row.split("\t") for row in broker.ctl("-s", "list_node_auth_attempt_stats", "--by-source").splitlines()]

    refuse("early")
    broker.ctl("enable_auth_attempt_source_tracking")
    refuse("x" * 300)
    refuse("guest")
    broker.connect()
    assert sources() == [["127.0.0.1", "x" * 255, "amqp091", "1", "1", "0"],
                         ["127.0.0.1", "guest", "amqp091", "2", "1", "1"]]
    for number in range(999):
        refuse(f"user{number}")
    broker.ctl("disable_auth_attempt_source_tracking")
    refuse("late")
    assert [row[1] for row in sources()] == ["guest"] + [f"user{number}" for number in range(999)]
    broker.ctl("reset_node_auth_attempt_metrics")
    assert sources() == []


def test_an_import_is_skipped_only_if_asked_and_unchanged(start_broker, tmp_path):
    broker = start_broker()
    path = tmp_path / "definitions.json"

    def imports(vhost, *options):
        path.write_text(json.dumps({"vhosts": [{"name": vhost}]}))
        broker.ctl("import_definitions", path, *options)
        return broker.http.request("DELETE", "vhosts", vhost).status_code == 204

    assert imports("a", "--skip-if-unchanged") and not imports("a", "--skip-if-unchanged")
    assert imports("a") and imports("b", "--skip-if-unchanged") and imports("a", "--skip-if-unchanged")


def log_a_line(broker):
    name = unique("vhost")
    broker.http.put("vhosts", name)
    return name


def test_the_log_file_is_found_read_and_followed_through_a_rotation(start_broker, tmp_path):
    path = tmp_path / "node.log"
    path.write_text("an old line\n" * 100000)
    broker = start_broker({"log.file": path})
    assert broker.ctl("-q", "log_location", "-a") == f"{path}\n"
    name = log_a_line(broker)
    assert name in broker.ctl("log_tail") and broker.ctl("-q", "log_tail", "-N", "0") == ""
    assert broker.ctl("-q", "log_tail", "-N", "3").splitlines() == path.read_text().splitlines()[-3:]
    most = json.loads(broker.ctl("log_tail", "-N", "1000000", "--formatter", "json"))
    assert most[0] == "an old line" and 80000 < len(most) < 90000
    assert broker.try_ctl("log_tail", "--number=-1").returncode == 69
    assert broker.ctl("-q", "log_tail_stream", "-d", "1") == ""

    command = [BUILD / "coneyctl", "--data-dir", broker.data_dir, "log_tail_stream", "--duration", "30"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as stream:
        try:
            assert "Streaming" in stream.stdout.readline()
            for _ in range(2):
                name = log_a_line(broker)
                assert any(name in line for line in stream.stdout)
                if path.stat().st_size > 100000:
                    path.rename(tmp_path / "moved")
                    broker.ctl("rotate_logs")
        finally:
            stream.terminate()


def test_without_a_log_file_there_is_nothing_to_read(broker):
    assert broker.ctl("-q", "log_location") == "<stderr>\n"
    for command in ["log_tail", "log_tail_stream", "rotate_logs"]:
        done = broker.try_ctl(command)
        assert done.returncode == 69 and "no log file" in done.stderr
