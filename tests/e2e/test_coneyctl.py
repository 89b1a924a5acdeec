"""coneyctl: its command line, its output and its exit statuses, which are RabbitMQ's."""
import csv
import json
import os
import re
import stat
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, run_program
from pika.exceptions import ConnectionClosedByBroker
from support import TIMEOUT, eventually, unique

PAGE = Path(__file__).resolve().parents[2] / "docs/coneyctl.md"


def offline(*arguments):
    return run_program("coneyctl", "--data-dir", "/nonexistent", *arguments)


def rows(output):
    return [line.split("\t") for line in output.splitlines()]


@pytest.fixture
def listed(ctl):
    return lambda *arguments: rows(ctl("--silent", *arguments))


@pytest.fixture
def user(ctl):
    name = unique("user")
    ctl("add_user", name, "secret")
    yield name
    ctl("delete_user", name)


def test_with_no_command_it_lists_them_all_on_standard_error():
    done = offline()
    assert (done.returncode, done.stdout) == (64, "")
    assert done.stderr == offline("help").stdout
    assert {"trace_on", "close_connection", "quorum_status"} <= set(done.stderr.split())


def test_a_command_describes_itself():
    text = offline("set_policy", "--help").stdout
    assert text == offline("help", "set_policy").stdout
    assert "<name> <pattern> <definition>" in text and "quorum_queues" in text


@pytest.mark.parametrize("arguments, status, complaint", [
    ("lst_queues", 64, "Did you mean 'list_queues'?"),
    ("eval 1.", 64, "there is no Erlang here"),
    ("list_queues mesages", 64, "did you mean 'messages'?"),
    ("list_queues --formater json", 64, "did you mean --formatter?"),
    ("list_queues --formatter erlang", 64, "table|pretty_table|csv|json"),
    ("list_users --if-empty", 64, "list_users takes no option --if-empty"),
    ("list_queues -p", 64, "--vhost needs a value"),
    ("delete_user", 64, "<username> is missing"),
    ("delete_user a b", 64, "too many arguments"),
    ("set_policy p . {", 65, "definition is not JSON"),
    ("set_policy --priority high p . {}", 64, "must be a whole number"),
    ("set_disk_free_limit plenty", 65, "not a size"),
    ("set_vm_memory_high_watermark absolute", 64, "'absolute' and a value"),
    ("import_definitions /nonexistent/file", 65, "cannot read /nonexistent/file"),
    ("status", 69, "no broker is running at /nonexistent/coney.sock"),
    ("await_startup --timeout 1", 75, "timed out"),
])
def test_a_mistake_is_explained(arguments, status, complaint):
    done = offline(*arguments.split())
    assert done.returncode == status and complaint in done.stderr, done.stderr


def test_it_goes_by_the_name_it_is_linked_under(broker, tmp_path):
    link = tmp_path / "rabbitmq-diagnostics"
    link.symlink_to(BUILD / "coneyctl")
    environment = os.environ | {"CONEY_DATA_DIR": str(broker.data_dir)}
    assert run_program(link, "-q", "ping", env=environment).stdout == "Ping succeeded\n"
    assert run_program(link, "help", "ping").stdout.startswith("Usage: rabbitmq-diagnostics ping")


def test_the_documentation_is_that_of_the_command_table():
    """To bring it up to date, replace the end of the page with `coneyctl generate markdown`."""
    assert PAGE.read_text().endswith(offline("generate", "markdown").stdout)
    commands = re.findall(r"^\| `([a-z_]+)", PAGE.read_text().partition("## Commands")[2], re.MULTILINE)
    assert len(commands) > 80
    assert set(commands) <= set(re.findall(r"^\\fB([a-z_]+)", offline("generate", "man").stdout, re.MULTILINE))


@pytest.mark.parametrize("typed, offered", [
    ("list_que", ["list_queues"]),
    ("-p / list_queues messages_rea", ["messages_ready"]),
    ("set_policy --ap", ["--apply-to"]),
    ("status --formatter j", ["json"]),
])
def test_bash_completes_commands_options_and_values(typed, offered):
    script = offline("generate", "bash").stdout + f"""
        COMP_WORDS=(coneyctl {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _coneyctl coneyctl "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout.split() == offered


def test_a_listing_in_each_form(connect, ctl, vhost):
    connect(vhost=vhost).queue(name='a "q"', arguments={"x-max-length": 5})

    def listing(*options):
        return ctl("list_queues", "-p", vhost, "name,arguments", "messages", *options)

    row = ['a "q"', '[{"x-max-length",5},{"x-queue-type","classic"}]', "0"]
    header = ["name", "arguments", "messages"]
    assert rows(listing()) == [["Timeout: 60.0 seconds ..."], [f"Listing queues for vhost {vhost} ..."], header, row]
    assert rows(listing("-q", "--no-table-headers")) == rows(listing("-s", "--online")) == [row]
    assert listing("-s", "--offline") == ""
    assert list(csv.reader(listing("--formatter=csv").splitlines())) == [header, row]
    assert json.loads(listing("--formatter", "json")) == [{
        "name": 'a "q"', "messages": 0,
        "arguments": [["x-max-length", "long", 5], ["x-queue-type", "longstr", "classic"]]}]
    titles, cells = listing("-q", "--formatter", "pretty_table").splitlines()
    assert titles.index("arguments") == cells.index("[")


@pytest.mark.parametrize("name, shown", [
    ("a\tb\x1b[2J\x9b", r"a\tb\x1b[2J\xc2\x9b"), ("..", ".."), ("ü/%2F?#<vhost> &", "ü/%2F?#<vhost> &"), ("-p", "-p"),
])
def test_an_odd_name_reaches_its_queue_and_stays_text(connect, ctl, listed, vhost, name, shown):
    client = connect(vhost=vhost)
    client.publish(client.queue(name=name), "1", "2")
    assert listed("list_queues", "-p", vhost) == [[shown, "2"]]
    assert ctl("delete_queue", "-p", vhost, "--", name).splitlines() == [
        f"Deleting queue '{shown}' on vhost '{vhost}' ...", "Queue was successfully deleted with 2 ready messages"]
    assert listed("list_queues", "-p", vhost) == []


@pytest.mark.parametrize("command", ["queues", "exchanges", "bindings", "connections", "channels", "consumers",
                                     "vhosts", "feature_flags", "deprecated_features"])
def test_the_broker_fills_every_column_on_offer(connect, ctl, vhost, command):
    client = connect(vhost=vhost)
    client.channel.queue_bind(client.queue(exclusive=True, durable=False), "amq.fanout")
    client.consume(client.queue(), exclusive=True)
    client.consume(client.queue(arguments={"x-single-active-consumer": True}))
    client.queue(arguments={"x-ordering-header": "key", "x-deduplication-window": 1000})
    for kind in "classic", "quorum", "stream":
        queue = client.queue(kind)
        client.publish(queue, "1", "2", timestamp=1000)
        client.consume(queue, prefetch=1, arguments={"x-stream-offset": "first"} if kind == "stream" else {}).next()
    for noun in "policy", "operator_policy":
        ctl(f"set_{noun}", "-p", vhost, "all", "", '{"max-length-bytes": 9999}')
    ctl("set_policy", "-p", vhost, "--apply-to", "exchanges", "spare", "", '{"alternate-exchange": "spare"}')
    ctl("update_vhost_metadata", vhost, "--description", "described")
    offered = re.search(r"<column> +(.*?)\(default", ctl("help", f"list_{command}"), re.DOTALL)[1]
    columns = {column for column in re.findall(r"\w+", offered) if not re.match("ssl_|peer_cert_|doc_url", column)}
    columns.discard("moving_to")  # test_move_queue.py has a queue on its way
    columns.discard("container_id")  # test_amqp10_queues.py has a connection with one
    listing = json.loads(ctl(f"list_{command}", "-p", vhost, *columns, "--formatter", "json"))
    assert columns - {column for row in listing for column, value in row.items() if value != ""} == set()


def test_bindings_channels_and_consumers_refer_to_each_other(connect, listed, vhost):
    client = connect(vhost=vhost)
    queue = client.bound_queue("amq.topic", "a.#")
    client.consume(queue, prefetch=3, consumer_tag="worker")
    assert ["amq.topic", "exchange", queue, "queue", "a.#", "[]"] in listed("list_bindings", "-p", vhost)
    assert ["amq.topic", "topic"] in listed("list_exchanges", "-p", vhost)
    [[name, channel, *rest]] = listed("list_consumers", "-p", vhost)
    assert [name, *rest] == [queue, "worker", "true", "3", "true", "[]"]
    [connection] = [row[1] for row in listed("list_channels", "pid", "connection") if row[0] == channel]
    assert [connection, vhost] in listed("list_connections", "pid", "vhost")


@pytest.mark.parametrize("command", ["close_connection", "close_all_connections", "close_all_user_connections"])
def test_a_closed_connection_is_told_why(broker, ctl, listed, vhost, user, command):
    ctl("set_permissions", "-p", vhost, user, ".*", ".*", ".*")
    victim, bystander = broker.connect(vhost, (user, "secret")), broker.connect()
    [pid] = [pid for pid, name in listed("list_connections", "pid", "user") if name == user]
    assert " " not in pid
    ctl(command, "-p", vhost, *{"close_connection": [pid], "close_all_user_connections": [user]}.get(command, []),
        "time to go")
    with pytest.raises(ConnectionClosedByBroker, match="time to go"):
        victim.connection.sleep(TIMEOUT)
    assert bystander.has_queue(bystander.queue(exclusive=True, durable=False))
    bystander.close()


def test_purging_and_deleting_respect_their_conditions(broker, amqp, ctl):
    queue = amqp.queue()
    amqp.publish(queue, "1")
    assert broker.try_ctl("delete_queue", queue, "--if-empty").returncode == 65
    ctl("purge_queue", queue)
    ctl("delete_queue", queue, "-e", "-u")
    assert not amqp.has_queue(queue)


@pytest.mark.parametrize("arguments, status", [
    (["add_user", "guest", "x"], 70),
    (["delete_user", "nobody"], 0),
    (["change_password", "nobody", "x"], 67),
    (["set_user_tags", "nobody"], 67),
    (["set_permissions", "nobody", "", "", ""], 67),
    (["clear_permissions", "nobody"], 67),
    (["list_user_permissions", "nobody"], 67),
    (["set_permissions", "-p", "nowhere", "guest", "", "", ""], 65),
    (["list_queues", "-p", "nowhere"], 65),
    (["trace_on", "-p", "nowhere"], 65),
    (["delete_vhost", "nowhere"], 65),
    (["purge_queue", "missing"], 65),
    (["delete_queue", "missing"], 64),
    (["delete_queue", ""], 64),
    (["clear_policy", "missing"], 69),
    (["set_policy", "p", ".", '{"nonsense":1}'], 69),
    (["authenticate_user", "guest", "wrong"], 65),
    (["check_port_listener", "1"], 69),
    (["check_protocol_listener", "amqp"], 0),
    (["check_virtual_hosts"], 0),
    (["check_if_node_is_quorum_critical"], 0),
    (["-n", "coney", "ping"], 0),
    (["-n", "stranger@elsewhere", "list_users"], 69),
], ids=lambda value: " ".join(value) if isinstance(value, list) else value)
def test_exit_statuses(broker, arguments, status):
    done = broker.try_ctl(*arguments)
    assert (done.returncode, done.stderr.startswith("Error: ")) == (status, status != 0), done.stderr


def test_a_password_and_tags_change_apart(broker, ctl, listed, user):
    def accepts(password):
        return broker.try_ctl("authenticate_user", user, password).returncode == 0

    ctl("set_user_tags", user, "monitoring", "ops")
    assert accepts("secret")
    ctl("change_password", user, input="from a pipe\r\n")
    assert accepts("from a pipe") and not accepts("secret")
    assert [user, "[monitoring, ops]"] in listed("list_users")
    ctl("clear_password", user)
    assert not accepts("from a pipe") and not accepts("")
    ctl("delete_user", user)
    ctl("add_user", user, ctl("-q", "hash_password", "a/b c").strip(), "--pre-hashed-password")
    assert accepts("a/b c")


def test_permissions_are_set_listed_and_cleared(ctl, listed, vhost, user):
    ctl("set_permissions_globally", user, "^c", "^w", "")
    assert {"/", vhost} <= {row[0] for row in listed("list_user_permissions", user)}
    assert [user, "^c", "^w", ""] in listed("list_permissions", "-p", vhost)
    for exchange in "one", "two":
        ctl("set_topic_permissions", "-p", vhost, user, exchange, "^w", "^r")
    ctl("clear_topic_permissions", "-p", vhost, user, "one")
    assert listed("list_topic_permissions", "-p", vhost) == [[user, "two", "^w", "^r"]]
    for _ in range(2):
        ctl("clear_topic_permissions", "-p", vhost, user)
        ctl("clear_permissions", "-p", vhost, user)
    assert listed("list_user_topic_permissions", user) == []
    assert user not in ctl("list_permissions", "-p", vhost)


def test_limits_are_set_listed_and_cleared(ctl, listed, vhost, user):
    ctl("set_vhost_limits", "-p", vhost, '{"max-connections": 3, "max-queues": 4}')
    ctl("set_vhost_limits", "-p", vhost, '{"max-queues": 5}')
    assert listed("list_vhost_limits", "-p", vhost) == [['{"max-queues":5}']]
    assert [vhost, '{"max-queues":5}'] in listed("list_vhost_limits", "--global")
    assert listed("list_parameters", "-p", vhost) == [["vhost-limits", "limits", '{"max-queues":5}']]
    ctl("clear_vhost_limits", "-p", vhost)
    assert listed("list_vhost_limits", "-p", vhost) == [["{}"]]
    ctl("set_user_limits", user, '{"max-connections": 3, "max-channels": 4}')
    ctl("clear_user_limits", user, "max-connections")
    assert [user, '{"max-channels":4}'] in listed("list_user_limits", "--global")
    ctl("clear_user_limits", user, "all")
    assert listed("list_user_limits", "--user", user) == [["{}"]]


def test_a_virtual_host_keeps_what_a_command_does_not_mention(broker, ctl, listed):
    name = unique("vhost")
    ctl("add_vhost", name, "--description", "first", "--tags", "a,b", "--default-queue-type", "quorum")
    ctl("update_vhost_metadata", name, "--description", "second")
    ctl("set_vhost_tags", name, "c")
    ctl("trace_on", "-p", name)
    ctl("enable_vhost_deletion_protection", name)
    assert [name, "second", "[c]", "quorum", "true", "true"] in listed(
        "list_vhosts", "name", "description", "tags", "default_queue_type", "tracing", "protected_from_deletion")
    assert broker.try_ctl("delete_vhost", name).returncode != 0
    ctl("disable_vhost_deletion_protection", name)
    ctl("delete_vhost", name)
    assert [name] not in listed("list_vhosts")


@pytest.mark.parametrize("noun, plural", [("policy", "policies"), ("operator_policy", "operator_policies")])
def test_policies_are_set_listed_and_cleared(ctl, listed, vhost, noun, plural):
    ctl(f"set_{noun}", "-p", vhost, "cap", "^a", '{"max-length": 2}', "--priority", "-1", "--apply-to", "queues")
    assert listed(f"list_{plural}", "-p", vhost) == [[vhost, "cap", "^a", "queues", '{"max-length":2}', "-1"]]
    ctl(f"clear_{noun}", "-p", vhost, "cap")
    assert listed(f"list_{plural}", "-p", vhost) == []


def test_a_global_parameter_is_set_listed_and_cleared(ctl, listed):
    name = unique("parameter")
    ctl("set_global_parameter", name, '[1, "two"]')
    assert [name, '[1,"two"]'] in listed("list_global_parameters")
    ctl("clear_global_parameter", name)
    assert name not in ctl("list_global_parameters")


def test_definitions_go_out_and_come_back(broker, ctl, listed, vhost, tmp_path):
    path = tmp_path / "definitions.json"
    ctl("set_policy", "-p", vhost, "cap", "^a", '{"max-length": 2}')
    ctl("export_definitions", path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert json.loads(ctl("export_definitions", "-")) == json.loads(path.read_text())
    ctl("clear_policy", "-p", vhost, "cap")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes() + b"\r\n")
    ctl("import_definitions", path)
    assert [row[1] for row in listed("list_policies", "-p", vhost)] == ["cap"]
    mirroring = {"policies": [{"vhost": vhost, "name": "ha", "pattern": "", "definition": {"ha-mode": "all"}}]}
    assert "Skipped: " in ctl("import_definitions", input=json.dumps(mirroring))
    done = broker.try_ctl("import_definitions", "-", input='{\n"users": ]')
    assert done.returncode == 65 and "line 2" in done.stderr


def test_a_url_reaches_the_broker_as_the_user_it_names(broker, ctl, user):
    def remote(password, *arguments):
        return run_program("coneyctl", "--url", broker.http_url.replace("//", f"//{user}:{password}@"), *arguments)

    ctl("change_password", user, "p@ss")
    ctl("set_user_tags", user, "monitoring")
    assert remote("p%40ss", "-q", "ping").stdout == "Ping succeeded\n"
    assert remote("p%40ss", "add_vhost", "forbidden").returncode == 77
    refused = remote("mistaken", "ping")
    assert refused.returncode == 77 and "mistaken" not in refused.stderr


def test_status_and_environment_describe_the_node(broker, ctl):
    status = ctl("status", "--unit", "mb")
    assert f"OS PID: {broker.process.pid}\n" in status and re.search(r"Total memory used: [1-9][\d.]* mb", status)
    assert f"port: {broker.port}, protocol: amqp" in status and f"port: {broker.port}," in ctl("listeners")
    assert not re.search(r": (,|$)", status, re.MULTILINE), "a field is empty"
    assert f"management.tcp.port = {broker.http_port}  # {broker.conf_file}:" in ctl("environment")


def test_alarms_come_and_go_and_the_node_shuts_down(start_broker):
    broker = start_broker()
    broker.ctl("set_disk_free_limit", "mem_relative", "1000")
    eventually(lambda: broker.try_ctl("check_local_alarms").returncode, 69)
    assert broker.ctl("-q", "alarms") == f"disk alarm on node {broker.name}\n"
    broker.ctl("set_disk_free_limit", "1KiB")
    broker.ctl("set_vm_memory_high_watermark", "absolute", "10GB")
    broker.ctl("set_log_level", "error")
    status = json.loads(broker.ctl("status", "--formatter", "json"))
    assert (status["disk_free_limit"], status["vm_memory_high_watermark_limit"]) == (1024, 10**10)
    eventually(lambda: broker.try_ctl("check_alarms").returncode, 0)
    broker.ctl("shutdown")
    assert not broker.running
    broker.await_exit()
    assert broker.try_ctl("stop", "--idempotent").returncode == 0
    broker.launch()
    broker.ctl("await_startup")
    assert "fully booted" in broker.ctl("check_running")


def test_cluster_status_shows_every_node(cluster):
    names = [node.name for node in cluster]
    cluster[0].ctl("await_online_nodes", "3")
    status = json.loads(cluster[0].ctl("cluster_status", "--formatter", "json"))
    assert sorted(status["running_nodes"]) == sorted(status["disk_nodes"]) == sorted(status["versions"]) == names
    assert f"Node: {names[2]}, interface: 127.0.0.1, port: {cluster[2].port}," in cluster[0].ctl("cluster_status")
    assert f"OS PID: {cluster[1].process.pid}\n" in cluster[0].ctl("-n", names[1], "status")


@pytest.mark.parametrize("kind, status, add, delete", [
    ("quorum", "quorum_status", "add_member", "delete_member"),
    ("stream", "stream_status", "add_replica", "delete_replica"),
])
def test_replicas_are_removed_and_added(cluster, kind, status, add, delete):
    client, ctl = cluster[0].connect(), cluster[0].ctl
    queue = client.queue(kind)

    def replicas():
        return sorted(row["Node Name"] for row in json.loads(ctl(status, queue, "--formatter", "json")))

    ctl(delete, queue, cluster[2].name)
    eventually(replicas, [node.name for node in cluster][:2])
    ctl(add, queue, cluster[2].name)
    eventually(replicas, [node.name for node in cluster])
    assert re.search(r"^[abc]@localhost +leader +voter ", ctl(status, queue), re.MULTILINE)
    ctl("delete_queue", queue)
    client.close()


def test_a_cluster_is_maintained_shrunk_and_grown(start_cluster):
    cluster = start_cluster()
    first, _, last = cluster
    queue = first.connect().queue("quorum")

    def status():
        return json.loads(first.ctl("cluster_status", "--formatter", "json"))

    def members():
        return json.loads(first.ctl("list_queues", "members", "--formatter", "json"))[0]["members"]

    first.ctl("-n", last.name, "drain")
    eventually(lambda: status()["maintenance_status"][last.name], "marked for maintenance")
    last.ctl("revive")
    eventually(lambda: status()["maintenance_status"][last.name], "not under maintenance")
    assert rows(first.ctl("-s", "shrink", last.name)) == [["/", queue, "2", "ok"]]
    eventually(lambda: first.try_ctl("check_if_node_is_quorum_critical").returncode, 69)
    assert first.ctl("-s", "grow", last.name, "even", "--errors-only") == ""
    eventually(lambda: len(members()), 3)
    leaders = json.loads(first.ctl("rebalance", "quorum", "--formatter", "json"))
    assert sum(row["Number of quorum queues"] for row in leaders) == 1
    first.ctl("-n", last.name, "shutdown")
    last.await_exit()
    eventually(lambda: last.name in status()["running_nodes"], False)
    first.ctl("forget_cluster_node", last.name)
    assert last.name not in status()["disk_nodes"]


def test_a_queue_is_listed_with_its_exclusive_or_single_active_consumer(connect, listed, vhost):
    client = connect(vhost=vhost)
    client.consume(client.queue(name="a"), exclusive=True, consumer_tag="alone")
    client.queue(name="b", arguments={"x-single-active-consumer": True})
    for tag in ["first", "second"]:
        client.consume("b", consumer_tag=tag)
    client.consume(client.queue(name="c"))
    [[channel]] = listed("list_consumers", "-p", vhost, "channel_pid")[:1]
    columns = ["name", "exclusive_consumer_tag", "exclusive_consumer_pid", "single_active_consumer_tag"]
    eventually(lambda: listed("list_queues", "-p", vhost, *columns),
               [["a", "alone", channel, ""], ["b", "", "", "first"], ["c", "", "", ""]])


@pytest.mark.parametrize("column, reason", [("messages_ram", "no paging"), ("pid", "no Erlang")])
def test_a_column_that_only_rabbitmq_has_is_refused_with_the_reason(column, reason):
    done = offline("list_queues", column)
    assert done.returncode == 64 and reason in done.stderr


def test_the_cluster_name_and_the_version_are_those_that_clients_are_told(start_broker):
    broker = start_broker()
    broker.ctl("set_cluster_name", 'the "shop"')
    told = broker.connect().connection._impl.server_properties
    assert told["cluster_name"] == broker.http.get("cluster-name")["name"] == 'the "shop"'
    assert broker.ctl("-q", "server_version") == told["version"] + "\n"


@pytest.mark.parametrize("command, advice", [("restart_stream", "transfer_leadership"), ("eval", "environment")])
def test_a_command_that_only_rabbitmq_has_names_what_to_use(command, advice):
    done = offline(command)
    assert done.returncode == 64 and advice in done.stderr


def test_only_persistent_messages_count_as_persistent_bytes(connect, listed, vhost):
    client = connect(vhost=vhost)
    queue = client.queue()
    client.publish(queue, "four", "seven..", delivery_mode=2)
    client.publish(queue, "transient")
    client.get(queue, auto_ack=True)
    eventually(lambda: listed("list_queues", "-p", vhost, "message_bytes", "message_bytes_persistent"), [["16", "7"]])
