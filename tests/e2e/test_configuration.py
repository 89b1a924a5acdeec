"""Flags, rabbitmq.conf, start-up and shutdown."""
import json
import os
import re
import signal
import socket
import subprocess

import pytest
from pika.exceptions import ProbableAuthenticationError

from harness import BUILD, PROTOCOLS, ROOT, is_listening, run_program
from support import TIMEOUT, closes_connection, eventually

TLS_PREFIXES = ["ssl_options", "management.ssl", "prometheus.ssl", "cluster.ssl_options"]


def settings_in_force(*flags):
    """What --check prints, as a dict in which a setting without a value is None."""
    done = run_program("coney", "--check", *flags)
    assert done.returncode == 0, done.stderr
    lines = [line.removeprefix("# ").partition(" = ") for line in done.stdout.splitlines()]
    return {key: value or None for key, _, value in lines}


def documented_defaults():
    manual = (ROOT / "docs/configuration.md").read_text() + (ROOT / "docs/login-settings.md").read_text()
    own_key = rf"^\| `(?:{'|'.join(PROTOCOLS)})\.[a-z_.*]+`.*\|.*\|.*\|\n"
    for page in sorted((ROOT / "docs").glob("*.md")):
        if page.stem.startswith(PROTOCOLS):
            manual += "".join(re.findall(own_key, page.read_text(), re.MULTILINE))
    defaults = {}
    for keys, default in re.findall(r"^\| (`[a-z.].*?) \|(.*?)\|", manual, re.MULTILINE):
        for key in re.findall("`(.*?)`", keys):
            for name in [prefix + key for prefix in TLS_PREFIXES] if key.startswith(".") else [key]:
                defaults[name] = re.findall("`(.*?)`", default)
    return defaults


def is_shared_by_protocols(key):
    """Whether the manual has it once, for every protocol's prefix."""
    prefix, _, rest = key.partition(".")
    shared = re.findall(r"\*([a-z_.]+?)(?:\\\*)?\*", (ROOT / "docs/configuration.md").read_text())
    return prefix in PROTOCOLS and any(rest == name or name[-1] == "." and rest.startswith(name) for name in shared)


def test_the_manual_lists_every_setting_with_its_default():
    documented, actual = documented_defaults(), {}
    for key, value in settings_in_force().items():
        if key not in documented and is_shared_by_protocols(key):
            continue
        stem, _, name = key.rpartition(".")
        if key not in documented and f"{stem}.*" in documented:
            key, value = f"{stem}.*", name if value == "true" else value
        actual.setdefault(key, []).extend([value] if value else [])
    secrets = {key: ["(hidden)"] for key in documented if key.endswith("_pass") and documented[key]}
    assert actual == documented | secrets | {"cluster.ssl_options.verify": ["verify_peer"]}


def test_every_line_of_the_sample_configuration_can_be_switched_on(tmp_path):
    lines = re.findall(r"^# (\S+) = (.*)", (ROOT / "packaging/coney.conf").read_text(), re.MULTILINE)
    (tmp_path / "all.conf").write_text("".join(f"{key} = {value}\n" for key, value in lines))
    assert settings_in_force("--config", tmp_path).items() >= (dict(lines) | {"default_pass": "(hidden)"}).items()


def test_the_files_of_a_directory_are_read_in_order_of_name(tmp_path):
    for name, heartbeat in [("20-late.conf", 2), ("10-early.conf", 1), ("30-old.conf.bak", 3)]:
        (tmp_path / name).write_text(f"heartbeat = {heartbeat}\n")
    assert settings_in_force("--config", tmp_path)["heartbeat"] == "2"


@pytest.mark.parametrize("flags, status, complaint", [
    (["--config", "/nowhere.conf"], 78, "cannot read /nowhere.conf: "),
    (["--config", "/dev/zero"], 78, "cannot read /dev/zero: "),
    (["--node", "a b@c"], 64, "--node takes NAME@HOST"),
    (["--port", "1"], 64, "unrecognized option '--port'"),
    (["status"], 64, "commands belong to coneyctl"),
])
def test_a_bad_flag_is_named(flags, status, complaint):
    done = run_program("coney", "--check", *flags)
    assert (done.returncode, complaint in done.stderr) == (status, True), done.stderr


def test_a_bad_value_stops_start_up_before_anything_is_written(new_broker):
    broker = new_broker({"heartbeat": "soon"})
    assert f"{broker.conf_file}:7: heartbeat is 'soon', expected a whole number" in broker.fail_to_start()
    assert not broker.data_dir.exists()


def test_a_key_with_no_meaning_here_gets_one_warning(start_broker):
    broker = start_broker({"hipe_compile": True, "log.console.levl": "debug", "log.console": True})
    [erlang, misspelt] = [line for line in broker.log().splitlines() if "[warning]" in line]
    assert "rabbitmq.conf:7: hipe_compile is ignored" in erlang
    assert misspelt.endswith("the nearest setting is log.console.level")


def test_settings_reach_clients_and_secrets_reach_no_report(start_broker):
    broker = start_broker({"default_user": "ops", "default_pass": "$(PASSWORD)", "default_vhost": "shop",
                           "heartbeat": 7, "channel_max": 9, "default_queue_type": "quorum",
                           "log.console.level": "debug"}, env={"PASSWORD": "open#sesame"})
    client = broker.connect("shop", ("ops", "open#sesame"))
    assert (client.connection._impl.params.heartbeat, client.connection._impl.params.channel_max) == (7, 9)
    client.queue(None)
    assert broker.ctl("list_queues", "-p", "shop", "--silent", "type") == "quorum\n"
    with pytest.raises(ProbableAuthenticationError):
        broker.connect("shop")
    environment = broker.ctl("environment")
    assert "default_queue_type" in environment
    assert "sesame" not in environment + broker.log()


def test_the_default_user_is_made_only_at_the_first_start(start_broker):
    broker = start_broker()
    broker.ctl("delete_user", "guest")
    broker.restart()
    assert broker.ctl("list_users", "--silent") == ""


def test_definitions_take_the_place_of_the_default_user(new_broker):
    broker = new_broker({"load_definitions": "definitions.json"})
    definitions = broker.directory / "definitions.json"
    definitions.write_text('{"vhosts": [}')
    assert "load_definitions" in broker.fail_to_start()
    definitions.write_text(json.dumps({
        "vhosts": [{"name": "shop"}], "users": [{"name": "ops", "password": "pw", "tags": []}],
        "permissions": [{"user": "ops", "vhost": "shop", "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{"name": "jobs", "vhost": "shop", "durable": True}]}))
    assert broker.start().connect("shop", ("ops", "pw")).has_queue("jobs")
    with pytest.raises(ProbableAuthenticationError):
        broker.connect("shop")


def test_the_log_can_be_json_and_can_be_quiet(start_broker):
    broker = start_broker({"log.console.formatter": "json", "log.console.level": "warning", "storage.sync": False})
    broker.stop()
    [line] = map(json.loads, broker.log().splitlines())
    assert (line["level"], "storage.sync" in line["msg"]) == ("warning", True)


def test_a_second_broker_on_one_directory_is_refused_and_harms_nothing(start_broker, new_broker):
    first, second = start_broker(), new_broker()
    second.data_dir = first.data_dir
    assert "in use by another broker" in second.fail_to_start()
    assert (first.data_dir / "coney.pid").read_text() == f"{first.process.pid}\n"
    first.ctl("ping")


@pytest.mark.parametrize("port", ["port", "http_port", "metrics_port"])
def test_a_port_that_is_taken_is_named(new_broker, port):
    broker = new_broker()
    with socket.create_server((broker.host, getattr(broker, port))):
        assert re.search(rf"\[error\].*{getattr(broker, port)}.*in use", broker.fail_to_start())


def test_a_data_directory_that_cannot_be_made_is_named(new_broker):
    broker = new_broker()
    broker.data_dir = broker.conf_file / "data"
    assert f"cannot use the data directory {broker.data_dir}" in broker.fail_to_start()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_tells_clients_and_keeps_what_they_held(start_broker, stop):
    broker = start_broker()
    client = broker.connect()
    queue = client.queue()
    client.publish(queue, "done", "held", delivery_mode=2)
    done, _ = client.consume(queue).take(2)
    done.ack()
    client.ready(queue)  # a round trip, so the ack has arrived
    broker.signal(stop)
    with closes_connection(320, "CONNECTION_FORCED - *shutdown*"):
        client.connection.sleep(TIMEOUT)
    assert broker.await_exit() == 0
    assert broker.start().connect().drain(queue) == ["held"]


def test_a_node_that_waits_for_its_cluster_keeps_its_ports_closed_and_can_be_stopped(new_cluster):
    node = new_cluster()[0].launch()
    eventually((node.data_dir / "coney.sock").exists)
    assert not is_listening(node.port)
    node.stop()


def test_systemd_hears_when_the_broker_is_ready_and_when_it_stops(new_broker):
    broker = new_broker()
    broker.env = {"NOTIFY_SOCKET": str(broker.directory / "notify")}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(broker.env["NOTIFY_SOCKET"])
        systemd.settimeout(TIMEOUT)
        broker.launch()
        assert (systemd.recv(100), is_listening(broker.port)) == (b"READY=1", True)
        broker.stop()
        assert systemd.recv(100) == b"STOPPING=1"


def test_the_broker_and_coneyctl_agree_on_the_default_data_directory(new_broker):
    broker = new_broker()
    broker.start().stop()  # writes its configuration
    env = os.environ | {"CONEY_DATA_DIR": str(broker.directory / "new/default")}
    with subprocess.Popen([BUILD / "coney", "--config", broker.conf_file], env=env) as process:
        try:
            assert run_program("coneyctl", "await_startup", env=env).returncode == 0
            assert run_program("coneyctl", "shutdown", env=env).returncode == 0
            assert process.wait(TIMEOUT) == 0
        finally:
            process.kill()
