"""The commands that health checks, the Cluster Operator, charts and Ansible's modules run, as they run them."""
import json
import time

import pytest
from harness import BUILD, is_listening, run_program
from support import eventually


@pytest.fixture
def run(tmp_path):
    """Runs a command line whose first word is one of RabbitMQ's tools, and returns its output."""
    def run_line(node, line, *arguments, status=0):
        tool, *words = line.split()
        if not (tmp_path / tool).exists():
            (tmp_path / tool).symlink_to(BUILD / "coneyctl")
        done = run_program(tmp_path / tool, "--data-dir", node.data_dir, *words, *arguments)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout if status == 0 else done.stderr
    return run_line


def rows(output):
    return [line.split("\t") for line in output.splitlines()]


@pytest.mark.parametrize("line, says", [
    ("rabbitmq-diagnostics -q check_port_connectivity", "Successfully connected to ports"),
    ("rabbitmq-diagnostics -q is_running", "is fully booted and running"),
    ("rabbitmq-diagnostics is_booting --formatter json", '"result":false'),
    ("rabbitmq-diagnostics -q memory_breakdown --unit MB", " MB (100.0%)"),
    ("rabbitmq-diagnostics check_certificate_expiration --unit days --within 3", "within 3 days"),
    ("rabbitmq-diagnostics check_if_metadata_store_is_initialized_with_data", "has completed"),
    ("rabbitmq-diagnostics check_for_quorum_queues_without_an_elected_leader --across-all-vhosts .*", "responsive"),
    ("rabbitmq-diagnostics -q metadata_store_status", "leader"),
    ("rabbitmq-diagnostics -q resolve_hostname localhost --offline", "127.0.0.1"),
    ("rabbitmq-diagnostics -q list_network_interfaces", "lo\t127.0.0.1"),
    ("rabbitmq-diagnostics -q tls_versions", "tlsv1.3"),
    ("rabbitmq-diagnostics -q cipher_suites", "TLS_AES_256_GCM_SHA384"),
    ("rabbitmqctl report", "Listing queues for vhost / ..."),
    ("rabbitmqctl --erlang-cookie anything node_health_check", "passed"),
    ("rabbitmqctl enable_feature_flag all", "Enabling all"),
    ("rabbitmqctl -q -n rabbit enable_feature_flag khepri_db", ""),
    ("rabbitmqctl -q -n rabbit list_feature_flags", "maintenance_mode_status\tenabled"),
    ("rabbitmqctl -q -n rabbit@localhost status", "RabbitMQ version: 4.3"),
    ("rabbitmqctl restart_vhost", "Trying to restart"),
    ("rabbitmqctl autocomplete stop_", "stop_app"),
    ("rabbitmq-upgrade await_online_quorum_plus_one -t 5", "single node cluster"),
    ("rabbitmq-upgrade await_online_synchronized_mirror -t 5", "no-op"),
    ("rabbitmq-upgrade has_reached_target_cluster_size", "has been reached"),
    ("rabbitmq-upgrade post_upgrade", "Rebalancing"),
])
def test_a_healthy_node_passes(run, broker, line, says):
    assert says in run(broker, line)


def test_what_cannot_be_meant_is_refused(run, broker, vhost):
    assert "not in the cluster" in run(broker, "rabbitmqctl -n rabbit@elsewhere status", status=69)
    run(broker, "rabbitmqctl enable_feature_flag unheard_of", status=64)
    run(broker, "rabbitmq-diagnostics check_certificate_expiration --unit eons", status=64)
    run(broker, "rabbitmqctl --dry-run delete_vhost", vhost)
    assert broker.http.get("vhosts", vhost)


@pytest.mark.parametrize("component, name, value", [
    ("vhost-limits", "limits", {"max-connections": -1, "max-queues": 5}),
    ("operator_policy", "cap", {"pattern": "^a", "apply-to": "queues", "priority": 2, "definition": {"max-length": 5}}),
])
def test_a_parameter_reads_back_as_it_was_set(run, broker, vhost, component, name, value):
    ctl = f"rabbitmqctl -q -n rabbit -p {vhost}"
    run(broker, f"{ctl} set_parameter {component} {name}", json.dumps(value))
    [row] = rows(run(broker, f"{ctl} list_parameters --no-table-headers"))
    assert (*row[:2], json.loads(row[2])) == (component, name, value)
    run(broker, f"{ctl} clear_parameter {component} {name}")
    assert run(broker, f"{ctl} list_parameters") == ""


def test_limits_of_minus_one_read_back(run, start_broker):
    broker = start_broker()
    run(broker, "rabbitmqctl set_vhost_limits", '{"max-connections": -1, "max-queues": -1}')
    run(broker, "rabbitmqctl set_user_limits guest", '{"max-channels": -1}')
    broker.restart()
    assert json.loads(run(broker, "rabbitmqctl -q list_vhost_limits")) == {"max-connections": -1, "max-queues": -1}
    assert json.loads(run(broker, "rabbitmqctl -q list_user_limits --user guest")) == {"max-channels": -1}


def test_suspended_listeners_keep_their_clients_and_fail_the_check_of_ports(run, start_broker):
    broker = start_broker()
    client = broker.connect()
    run(broker, "rabbitmqctl suspend_listeners")
    assert not is_listening(broker.port) and client.ready(client.queue()) == 0
    assert f"port {broker.port}" in run(broker, "rabbitmq-diagnostics check_port_connectivity", status=69)
    run(broker, "rabbitmqctl resume_listeners")
    broker.connect()


def test_the_disk_alarm_can_be_switched_off_and_on(run, start_broker):
    broker = start_broker({"disk_free_limit.absolute": "900TB"})
    for command, status in [("deactivate", 0), ("deactivate", 0), ("activate", 69), ("activate", 69)]:
        run(broker, f"rabbitmqctl {command}_free_disk_space_monitoring")
        run(broker, "rabbitmq-diagnostics check_local_alarms", status=status)


def test_counts_of_logins_and_sizes_and_the_variables(run, start_broker):
    broker = start_broker(env={"RABBITMQ_DEFAULT_PASS": "guest", "RABBITMQ_DEFAULT_USER": "guest"})
    client = broker.connect()
    client.publish(client.queue(), "x" * 100, "x" * 101, "x" * 102)
    sizes = rows(run(broker, "rabbitmq-diagnostics -s message_size_stats"))
    assert sizes[:2] == [["0", "100", "1"], ["101", "1000", "2"]]
    assert rows(run(broker, "rabbitmq-diagnostics -s list_node_auth_attempt_stats")) == [["amqp091", "1", "0", "1"]]
    run(broker, "rabbitmq-diagnostics reset_node_auth_attempt_metrics")
    assert rows(run(broker, "rabbitmq-diagnostics -s list_node_auth_attempt_stats")) == [["amqp091", "0", "0", "0"]]
    assert {"RABBITMQ_DEFAULT_USER=guest", "RABBITMQ_DEFAULT_PASS=********"} <= set(
        run(broker, "rabbitmq-diagnostics -q os_env").split())


def test_peek_and_the_policies_that_match(run, broker, connect, vhost):
    client = connect(vhost=vhost)
    client.publish(client.queue("quorum", name="jobs"), "first", "second")
    assert "second" in run(broker, f"rabbitmq-queues peek -p {vhost} jobs 2")
    run(broker, f"rabbitmq-queues peek -p {vhost} jobs 3", status=65)
    assert client.ready("jobs") == 2
    for name, pattern, scope, priority in [("low", "^j", "all", 1), ("high", "s$", "quorum_queues", 2),
                                           ("other", "^x", "all", 3), ("classic", "", "classic_queues", 4)]:
        broker.http.put("policies", vhost, name, pattern=pattern, priority=priority, definition={"max-length": 9},
                        **{"apply-to": scope})
    matching = rows(run(broker, f"rabbitmq-diagnostics -s list_policies_that_match -p {vhost} jobs"))
    assert [row[1] for row in matching] == ["high", "low"]


def test_no_mirroring_is_found_as_none_is_kept_and_deprecated_queues_are(run, start_broker):
    broker = start_broker()
    policy = {"pattern": "^b", "definition": {"ha-mode": "all", "max-length": 5}}
    assert broker.http.request("PUT", "policies", "/", "ha", json=policy).status_code == 400
    broker.http.post("definitions", policies=[policy | {"vhost": "/", "name": "ha"}])
    assert broker.http.get("policies", "/", "ha")["definition"] == {"max-length": 5}
    assert run(broker, "rabbitmq-queues -s list_policies_with_classic_queue_mirroring") == ""
    run(broker, "rabbitmq-diagnostics check_if_cluster_has_classic_queue_mirroring_policy")
    run(broker, "rabbitmq-diagnostics check_if_any_deprecated_features_are_used")
    broker.connect().queue(durable=False)
    assert "transient" in run(broker, "rabbitmq-diagnostics check_if_any_deprecated_features_are_used", status=69)


def test_the_stop_hook_waits_while_another_node_is_drained_or_down(run, start_cluster):
    a, b, c = start_cluster()
    a.connect().queue("quorum")
    run(a, "rabbitmq-upgrade await_online_quorum_plus_one -t 60")
    run(b, "rabbitmq-upgrade drain -n rabbit")
    assert json.loads(run(b, "rabbitmq-diagnostics --formatter json status -n rabbit"))["is_under_maintenance"]
    assert "time is up" in run(a, "rabbitmq-upgrade await_online_quorum_plus_one -t 1", status=69)
    run(b, "rabbitmq-upgrade await_online_quorum_plus_one -t 60")
    run(b, "rabbitmq-upgrade revive -n rabbit")
    run(a, "rabbitmq-upgrade await_online_quorum_plus_one -t 60")
    assert all(node.name in run(a, "rabbitmq-diagnostics -q discover_peers") for node in [b, c])
    c.stop()
    run(a, "rabbitmq-upgrade await_online_quorum_plus_one -t 1", status=69)


def test_replicas_and_leaders_are_moved(run, start_cluster):
    a, b, c = start_cluster()
    client = a.connect()
    small = client.queue("quorum", {"x-quorum-initial-group-size": 1})
    quorum, stream = client.queue("quorum"), client.queue("stream")

    def described(queue, member):
        return a.http.get("queues", "/", queue)[member]

    run(a, "rabbitmq-queues grow_to_count 2 all --membership voter")
    assert len(described(small, "members")) == 2
    run(b, "rabbitmq-queues check_if_new_quorum_queue_replicas_have_finished_initial_sync")
    for tool, queue in [("rabbitmq-queues", quorum), ("rabbitmq-streams", stream)]:
        run(a, f"{tool} transfer_leadership {queue} {b.name}")
        eventually(lambda: described(queue, "leader"), b.name)
    assert "no replica" in run(a, f"rabbitmq-queues transfer_leadership {small} {c.name}", status=69)
    run(a, f"rabbitmq-streams shrink {c.name}")
    assert (len(described(stream, "members")), len(described(quorum, "members"))) == (2, 3)


def test_connections_are_closed_with_a_pause_between_them(run, broker, connect, vhost):
    for _ in range(3):
        connect(vhost=vhost)
    began = time.monotonic()
    assert "Closed 3" in run(broker, f"rabbitmqctl close_all_connections -p {vhost} --per-connection-delay 200 why")
    assert time.monotonic() - began >= 0.4
