"""Every command, route and member that RabbitMQ has is either there, or is absent for a stated reason."""
import re

import pytest
import requests
from harness import BUILD, GUEST, run_program
from rabbitmq_names import COMMANDS, MEMBERS, ROUTES
from support import eventually

ABSENT_COMMANDS = {
    "there is no Erlang here": """
        command_line_arguments decode decrypt_conf_value encode encrypt_conf_value erlang_cookie_hash
        erlang_cookie_sources erlang_version eval eval_file exec force_checkpoint force_gc force_standalone_khepri_boot
        list_ciphers list_hashes maybe_stuck observer reclaim_quorum_memory remote_shell reset_stats_db resolver_info
        restart_stream runtime_thread_stats""",
    "which Coney lacks": """
        list_trust_store_certificates refresh_trust_store""",
    "auth_oauth2.signing_keys": "add_signing_key add_uaa_key",
    "bind a queue to amq.rabbitmq.event": "consume_event_stream",
    "there is no ring": "consistent_hash_exchange_ring_state",
}

ABSENT_ROUTES = {
    r"/memory/(relative|ets)|^/reset": "there is no Erlang here",
    r"^/users/:user/queues": "does not record who declared",
}

ABSENT_MEMBERS = {
    "of Erlang's processes and tables": """
        garbage_collection reductions idle_since metrics_gc_queue_length mnesia_disk_tx_count mnesia_ram_tx_count
        pending_raft_commands ra_open_file_metrics publishers""",
    "of RabbitMQ's way of storing messages": """
        message_bytes_paged_out message_bytes_ram messages_paged_out messages_ram messages_ready_ram
        messages_unacknowledged_ram storage_version open_files segments cached_segments readers io_read_avg_time
        io_read_count io_reopen_count io_seek_avg_time io_seek_count io_write_avg_time io_write_count
        msg_store_read_count msg_store_write_count queue_index_read_count queue_index_write_count""",
    "of the two priorities that quorum queues had before 4.3": "messages_ready_high messages_ready_normal",
    "not counted": "user_who_performed_action",
}


@pytest.mark.parametrize("tool", COMMANDS)
def test_each_command_is_there_or_says_why_not(tool, tmp_path):
    (tmp_path / tool).symlink_to(BUILD / "coneyctl")
    reasons = {name: reason for reason, names in ABSENT_COMMANDS.items() for name in names.split()}
    for command in COMMANDS[tool]:
        done = run_program(tmp_path / tool, "help", command)
        if command in reasons:
            assert done.returncode == 64 and reasons[command] in done.stderr, command
        else:
            assert done.returncode == 0 and done.stdout.startswith(f"Usage: {tool} "), done.stderr


def test_each_route_is_there_or_says_why_not(start_broker):
    broker = start_broker()
    for line in ROUTES:
        template, *methods = line.split()
        path = template.replace(":node", broker.name).replace(":dtype", "q")
        url = f"{broker.http_url}/api" + re.sub(r":\w+", "x", path)
        allowed = requests.options(url).headers.get("Allow", "")
        assert set(methods) <= set(allowed.split(", ")), line
        reason = next((reason for pattern, reason in ABSENT_ROUTES.items() if re.search(pattern, template)), None)
        for method in methods:
            answer = requests.request(method, url, auth=GUEST)
            assert (answer.status_code == 501) == (reason is not None), line
            assert reason is None or reason in answer.json()["reason"]
    answer = broker.http.request("GET", "traces")
    assert answer.status_code == 404 and "rabbitmq_tracing" in answer.json()["reason"]


def test_objects_have_the_members_that_monitors_read(start_broker):
    broker = start_broker()
    client = broker.connect()
    for kind in ["classic", "quorum", "stream"]:
        client.channel.queue_bind(client.queue(kind, name=kind), "amq.direct", kind)
        client.consume(kind, prefetch=1)
        client.publish(kind, "one", "two", exchange="amq.direct")
    excused = {name for names in ABSENT_MEMBERS.values() for name in names.split()}

    def missing(path):
        found = requests.get(f"{broker.http_url}/api/{path}", auth=GUEST).json()
        return set(MEMBERS[path]) - set(found[0] if isinstance(found, list) else found) - excused

    eventually(lambda: {path: missing(path) for path in MEMBERS if missing(path)}, {})
    node = broker.http.get("nodes")[0]
    assert node["proc_used"] / node["proc_total"] == 0 and node["io_write_bytes"] > 0 and node["net_ticktime"] == 60


def test_the_older_health_checks_and_the_probe_with_no_login(start_cluster):
    a, b, c = start_cluster()
    probe = f"{a.http_url}/api/health/checks/reached-target-cluster-size"
    eventually(lambda: requests.get(probe).status_code, 200)
    assert a.http.get("healthchecks", "node", c.name) == {"status": "ok"}
    assert a.http.get("health", "checks", "node-is-mirror-sync-critical") == {"status": "ok"}
    assert a.http.request("GET", "healthchecks", "node", "nobody@localhost").status_code == 404
    c.stop()
    eventually(lambda: requests.get(probe).status_code, 503)
    answer = a.http.request("GET", "healthchecks", "node", c.name)
    assert (answer.status_code, answer.json()["status"]) == (503, "failed")


@pytest.mark.parametrize("things", ["queues", "exchanges", "users", "vhosts", "connections"])
@pytest.mark.parametrize("query, error", [
    ({"page": 999}, "page_out_of_range"),
    ({"page": 0}, "invalid_pagination_parameters"),
    ({"page": 1, "page_size": 501}, "invalid_pagination_parameters"),
])
def test_errors_of_paging_have_rabbitmqs_names(http, things, query, error):
    answer = http.request("GET", things, params=query)
    assert (answer.status_code, answer.json()["error"]) == (400, error)


@pytest.mark.parametrize("method, path, error", [
    ("GET", "queues/%2F/missing", "Object Not Found"),
    ("DELETE", "vhosts/missing", "Object Not Found"),
    ("PUT", "queues/missing/q", "not_found"),
    ("PUT", "vhost-limits/missing/max-queues", "not_found"),
    ("POST", "bindings/%2F/e/missing/q/missing", "not_found"),
])
def test_so_have_errors_about_what_is_missing(broker, method, path, error):
    answer = requests.request(method, f"{broker.http_url}/api/{path}", auth=GUEST, json={})
    assert (answer.status_code, answer.json()["error"]) == (404, error)
