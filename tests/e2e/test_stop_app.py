"""stop_app, start_app, reset, force_reset and wait, as scripts for RabbitMQ use them."""
import subprocess

import pytest
from harness import BUILD, is_listening
from pika.exceptions import ConnectionClosedByBroker
from support import eventually


def members(node):
    return sorted(row["name"] for row in node.http.get("nodes"))


def fill(node, kind="classic"):
    client = node.connect()
    queue = client.queue(kind)
    client.publish(queue, "kept", delivery_mode=2)
    return client, queue


@pytest.fixture
def strangers(new_cluster):
    """Two lone nodes that share a secret. Only its configuration tells a node its port for peers."""
    nodes = new_cluster(2)
    for node in nodes:
        node.conf = {key: value for key, value in node.conf.items() if "classic_config" not in key}
        node.conf["cluster_formation.classic_config.nodes.1"] = f"{node.name}:{node.peer_port}"
    return nodes.start()


def address(node):
    return f"{node.name}:{node.peer_port}"


def test_stop_app_closes_clients_and_start_app_brings_everything_back(start_broker):
    broker = start_broker()
    client, queue = fill(broker)
    for _ in range(2):
        broker.ctl("-n", "rabbit", "stop_app")
    with pytest.raises(ConnectionClosedByBroker, match="320"):
        client.ready(queue)
    assert broker.running and not is_listening(broker.port) and not is_listening(broker.http_port)
    statuses = {command: broker.try_ctl(command).returncode
                for command in ["ping", "is_running", "check_running", "status", "list_queues"]}
    assert statuses == {"ping": 0, "is_running": 0, "check_running": 69, "status": 64, "list_queues": 64}
    assert "start_app" in broker.try_ctl("list_users").stderr
    for _ in range(2):
        broker.ctl("start_app")
    assert broker.connect().drain(queue) == ["kept"]


def test_a_stopped_node_ends_on_shutdown_or_a_signal_and_starts_normally_again(start_broker):
    broker = start_broker()
    broker.ctl("stop_app")
    broker.restart()
    broker.ctl("stop_app")
    broker.ctl("-n", "rabbit@localhost", "stop", broker.data_dir / "coney.pid")
    assert broker.await_exit() == 0


def test_a_node_cannot_be_stopped_through_the_port_that_would_close(broker):
    assert broker.http.request("POST", "app", "stop").status_code == 403
    broker.ctl("check_running")


@pytest.mark.parametrize("reset", ["reset", "force_reset"])
def test_reset_needs_a_stopped_node_and_erases_only_what_the_broker_stored(start_broker, reset):
    broker = start_broker()
    client, queue = fill(broker)
    broker.ctl("add_user", "app", "secret")
    (broker.data_dir / "notes").write_text("the operator's")
    refused = broker.try_ctl(reset)
    assert refused.returncode == 64 and "stop_app" in refused.stderr and client.ready(queue) == 1
    for command in ["stop_app", reset, "start_app"]:
        broker.ctl(command)
    assert [user["name"] for user in broker.http.get("users")] == ["guest"] and broker.http.get("queues") == []
    assert (broker.data_dir / "notes").exists()
    _, queue = fill(broker)
    assert broker.restart().connect().drain(queue) == ["kept"]


def test_the_usual_recipe_joins_a_cluster_and_can_be_run_again(strangers):
    first, second = strangers
    _, queue = fill(first)
    fill(second)
    for _ in range(2):
        for command in [["stop_app"], ["reset"], ["join_cluster", "--disc", address(first)], ["start_app"]]:
            second.ctl(*command)
        assert members(second) == [first.name, second.name]
        assert [row["name"] for row in second.http.get("queues")] == [queue]
    assert "already a member" in second.ctl("join_cluster", first.name)
    second.ctl("stop_app")
    assert "already a member" in second.ctl("join_cluster", first.name)
    second.ctl("start_app")
    assert second.connect().drain(queue) == ["kept"]


def test_a_fresh_node_joins_without_a_reset_through_the_name_that_scripts_assume(strangers):
    first, second = strangers
    for command in [["stop_app"], ["join_cluster", f"rabbit@localhost:{first.peer_port}"], ["start_app"]]:
        second.ctl(*command)
    assert members(second) == [first.name, second.name]


def test_a_member_that_was_erased_and_serves_alone_is_not_taken_for_a_member(strangers):
    first, second = strangers
    second.ctl("join_cluster", address(first))
    for command in ["stop_app", "force_reset"]:
        first.ctl(command)
    second.ctl("stop_app")
    first.ctl("start_app")
    assert members(first) == [first.name]
    refused = second.try_ctl("join_cluster", address(first))
    assert refused.returncode == 69 and "now belongs to another" in refused.stderr


def test_a_node_that_was_forgotten_is_told_to_reset_before_it_joins(start_cluster):
    a, _, c = start_cluster()
    c.ctl("stop_app")
    eventually(lambda: a.try_ctl("forget_cluster_node", c.name).returncode, 0)
    refused = c.try_ctl("join_cluster", address(a))
    assert refused.returncode == 69 and "run reset first" in refused.stderr


def test_a_join_that_is_refused_erases_nothing(strangers):
    first, second = strangers
    second.ctl("add_user", "app", "secret")
    second.ctl("stop_app")
    assert second.try_ctl("join_cluster", f"nobody@localhost:{second.ports.take()}").returncode == 69
    assert second.try_ctl("join_cluster", second.name).returncode == 70
    second.ctl("start_app")
    _, queue = fill(second)
    second.ctl("stop_app")
    assert "run reset first" in second.try_ctl("join_cluster", address(first)).stderr
    second.ctl("start_app")
    assert second.http.get("users", "app") and second.connect().drain(queue) == ["kept"]


def test_reset_takes_a_member_out_of_its_cluster_which_keeps_its_messages(start_cluster):
    a, b, c = start_cluster()
    _, queue = fill(c, "quorum")
    fill(c)
    c.ctl("stop_app")
    c.ctl("reset")
    eventually(lambda: members(a), [a.name, b.name])
    assert a.connect().drain(queue) == ["kept"]


@pytest.mark.parametrize("reset", ["reset", "force_reset"])
def test_the_usual_recipe_on_each_member_in_turn_keeps_one_cluster_and_its_messages(start_cluster, reset):
    a, b, c = nodes = start_cluster()
    _, queue = fill(a, "quorum")
    for node, sponsor in [(a, b), (b, c), (c, a)]:
        eventually(lambda: len(node.http.get("queues", "/", queue).get("online", [])), 3)
        for command in [["stop_app"], [reset], ["join_cluster", address(sponsor)], ["start_app"]]:
            node.ctl(*command)
    assert [members(node) for node in nodes] == [[a.name, b.name, c.name]] * 3
    assert a.connect().drain(queue) == ["kept"]


def test_a_node_that_was_forgotten_is_reset_and_comes_back(start_cluster):
    a, b, c = start_cluster()
    _, queue = fill(a, "quorum")
    c.ctl("stop_app")
    eventually(lambda: a.try_ctl("forget_cluster_node", c.name).returncode, 0)
    for command in ["reset", "start_app"]:
        c.ctl(command)
    assert members(c) == [a.name, b.name, c.name] and c.connect().drain(queue) == ["kept"]


@pytest.mark.parametrize("arguments", [{"x-queue-type": "quorum", "x-quorum-initial-group-size": 1},
                                       {"x-queue-type": "stream", "x-initial-cluster-size": 1}])
def test_reset_does_not_take_the_only_replica_of_a_queue_from_its_cluster(start_cluster, arguments):
    a, _, c = start_cluster()
    client = c.connect()
    client.channel.queue_declare("orders", durable=True, arguments=arguments)
    client.publish("orders", "kept", delivery_mode=2)
    c.ctl("stop_app")
    refused = c.try_ctl("reset")
    assert refused.returncode == 69 and "only copy" in refused.stderr
    c.ctl("start_app")
    eventually(lambda: a.http.get("queues", "/", "orders").get("messages"), 1)


def test_reset_erases_nothing_while_the_cluster_cannot_do_without_the_node(start_cluster):
    a, b, c = start_cluster()
    b.stop()
    _, queue = fill(c, "quorum")
    c.ctl("stop_app")
    refused = c.try_ctl("reset")
    assert refused.returncode == 69 and "nothing was reset" in refused.stderr
    a.stop()
    b.launch()
    c.ctl("start_app")
    assert c.connect().drain(queue) == ["kept"]


def test_wait_begins_before_the_broker_and_ends_when_it_serves(new_broker):
    broker = new_broker()
    tool = [BUILD / "coneyctl", "--data-dir", broker.data_dir, "-n", "rabbit", "--timeout", "60"]
    waiting = [subprocess.Popen([*tool, "wait", broker.data_dir / "coney.pid"]),
               subprocess.Popen([*tool, "await_startup"])]
    broker.launch()
    broker.ctl("wait", "--pid", broker.process.pid, "--timeout", 60)
    assert is_listening(broker.port) and [process.wait() for process in waiting] == [0, 0]
    pid = broker.process.pid
    broker.stop()
    assert broker.try_ctl("wait", "--pid", pid).returncode == 70
    assert broker.try_ctl("wait", broker.directory / "no.pid", "-t", 1).returncode == 75
    assert broker.try_ctl("wait", broker.conf_file).returncode == 70
