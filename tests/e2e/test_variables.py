"""RabbitMQ's variables and keys are obeyed, or refused by name where ignoring them would do harm."""
import json
import os

import pytest

from harness import GUEST, run_program

FIRST_USER = {"RABBITMQ_DEFAULT_USER": "app", "RABBITMQ_DEFAULT_PASS": " a#'$(HOME)", "RABBITMQ_DEFAULT_VHOST": "shop"}


def check(*flags, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RABBITMQ_", "CONEY_"))}
    return run_program("coney", "--check", *flags,
                       env=inherited | {f"RABBITMQ_{name}": str(value) for name, value in variables.items()})


def in_force(done, prefix):
    assert done.returncode == 0, done.stderr
    return [line for line in done.stdout.splitlines() if line.startswith(prefix)]


def test_the_variables_make_the_first_user_whatever_the_file_says(start_broker):
    broker = start_broker({"default_user": "other", "default_pass": "other"}, env=FIRST_USER)
    login = ("app", FIRST_USER["RABBITMQ_DEFAULT_PASS"])
    broker.connect("shop", login).queue()
    assert [row["name"] for row in broker.http.call("GET", "users", auth=login)] == ["app"]
    assert broker.http.request("GET", "whoami", auth=GUEST).status_code == 401
    assert "a#" not in broker.log() + broker.ctl("environment")


def test_an_empty_variable_is_not_set():
    done = check(DEFAULT_USER="", MNESIA_DIR="")
    assert (in_force(done, "default_user "), done.stderr) == (["default_user = guest"], "")


@pytest.mark.parametrize("variables, line, listeners", [
    ({"NODE_IP_ADDRESS": "127.0.0.1"}, "", ["listeners.tcp.default = 127.0.0.1:5672"]),
    ({"NODE_IP_ADDRESS": "::1", "NODE_PORT": 5673}, "", ["listeners.tcp.default = ::1:5673"]),
    ({"NODE_PORT": 5673}, "", ["listeners.tcp.default = 5673"]),
    ({"NODE_PORT": 5673}, "listeners.tcp.own = 5674", ["listeners.tcp.own = 5674"]),
    ({"NODE_PORT": 5673}, "listeners.tcp = none", ["listeners.tcp = none"]),
])
def test_the_variables_place_the_listener_unless_a_file_does(tmp_path, variables, line, listeners):
    (tmp_path / "a.conf").write_text(line)
    assert in_force(check(CONFIG_FILES=tmp_path, **variables), "listeners.tcp") == listeners


def test_bitnamis_variables_give_way_to_the_files(tmp_path):
    (tmp_path / "a.conf").write_text("default_user = app\ndisk_free_limit.relative = 2")
    (tmp_path / "password").write_text("hidden\r\n")
    done = check(CONFIG_FILES=tmp_path / "*.conf", USERNAME="other", PASSWORD_FILE=tmp_path / "password",
                 DISK_FREE_ABSOLUTE_LIMIT="1GB", VM_MEMORY_HIGH_WATERMARK="0.3", LOAD_DEFINITIONS="yes",
                 DEFINITIONS_FILE="/a.json")
    assert in_force(done, ("default_user ", "load_", "vm_", "disk_")) == [
        "default_user = app", "load_definitions = /a.json", "vm_memory_high_watermark.relative = 0.3",
        "disk_free_limit.relative = 2"]


def test_the_variables_name_the_files(tmp_path):
    (more := tmp_path / "conf.d").mkdir()
    (more / "a.conf").write_text("heartbeat = 2")
    (tmp_path / "rabbitmq.conf").write_text("heartbeat = 1\nframe_max = 8192")
    for main in ["rabbitmq", "rabbitmq.conf"]:
        done = check(CONFIG_FILES=more, CONFIG_FILE=tmp_path / main)
        assert in_force(done, ("heartbeat", "frame_max")) == ["heartbeat = 2", "frame_max = 8192"]
    overruled = check("--config", more, CONFIG_FILE=tmp_path / "rabbitmq")
    assert in_force(overruled, "frame_max") == ["frame_max = 131072"]
    assert "RABBITMQ_CONFIG_FILE is ignored" in overruled.stderr


@pytest.mark.parametrize("name, value", [
    ("CONFIG_FILE", "/nowhere/rabbitmq"), ("NODE_PORT", "soon"), ("DEFAULT_USER", "u" * 256),
    ("DEFAULT_PASSWORD", "hidden"), ("DEFAULT_PASS_FILE", "/nowhere"), ("USERNAME", "app"), ("NODENAME", "a b"),
    ("CONF_ENV_FILE", "/etc/a"), ("SSL_CERTFILE", "/etc/a"),
    ("SERVER_ADDITIONAL_ERL_ARGS", "+S 2 -rabbit default_pass hidden"), ("LDAP_ENABLE", "yes"),
    ("QUORUM_DIR", "/volume"),
])
def test_a_variable_that_cannot_be_obeyed_and_guards_something_stops_the_start(name, value):
    done = check(**{name: value})
    assert (done.returncode, f"RABBITMQ_{name}" in done.stderr, "hidden" in done.stderr) == (78, True, False)


def test_any_other_variable_gets_one_warning_without_its_value(tmp_path):
    ignored = {"QUORUM_DIR": "/hidden", "LOG": "hidden", "FORCE_BOOT": "yes",
               "SERVER_ADDITIONAL_ERL_ARGS": "+S 2", "NEW_IN_5": "hidden"}
    done = check("--data-dir", tmp_path, DEFAULT_PASS="x", SERVICE_HOST="h", PORT_5672_TCP="tcp://h",
                 ENABLED_PLUGINS="rabbitmq_prometheus", **ignored)
    warned = [line.split("RABBITMQ_")[1].split(" is ignored: ")[0] for line in done.stderr.splitlines()]
    assert (done.returncode, sorted(warned), "hidden" in done.stderr) == (0, sorted(ignored), False)


@pytest.mark.parametrize("variables", [
    {"VERSION": "4.3.5", "HOME": "/opt/rabbitmq", "LOGS": "-", "DATA_DIR": "/var/lib/rabbitmq", "ERLANG_COOKIE": "c",
     "NODENAME": "rabbit@a", "USE_LONGNAME": "true", "FORCE_BOOT": "no", "LOAD_DEFINITIONS": "no"},
    {"HOST": "localhost", "PORT": 5672, "URL": "amqp://localhost", "USERNAME": "guest", "PASSWORD": "guest",
     "DEFAULT_QUEUE": "jobs", "DEFAULT_EXCHANGE": "events", "SSL_CAFILE": "/etc/a", "SSL_VERIFY_PEER": "true"},
], ids=["image", "client"])
def test_the_variables_of_an_image_or_a_client_do_not_stop_the_start(variables):
    assert in_force(check(**variables), "default_user ") == ["default_user = guest"]


@pytest.mark.parametrize("named", ["rabbitmq.conf", "conf.d", "conf.d/", ""])
def test_an_advanced_config_stops_the_start_unless_it_is_empty(tmp_path, named):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "rabbitmq.conf").write_text("")
    path = f"{tmp_path}/{named}"
    (tmp_path / "advanced.config").write_text("% logins\n[{rabbit, [{auth_backends, [hidden]}]}].")
    for done in check("--config", path), check(CONFIG_FILES=path):
        assert (done.returncode, "advanced.config" in done.stderr, "hidden" in done.stderr) == (78, True, False)
    (tmp_path / "advanced.config").write_text("\ufeff%% nothing yet\r\n[\r\n].\r\n")
    done = check("--config", path)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("key, unsafe, harmless", [
    ("default_policies.operator.a.max_in_memory_length", 10, None),
    ("default_limits.vhost.a.max_queues", 10, None),
    ("message_interceptors.outgoing.timestamp.enabled", "true", "false"),
    ("raft.data_dir", "/volume", None),
    ("stream.data_dir", "/volume", None),
    ("prevent_startup_if_node_was_reset", "true", "false"),
    ("quorum_queue.continuous_membership_reconciliation.target_group_size", 5, 3),
    ("auth_oauth2.https.crl_check", "peer", "false"),
    ("cluster_formation.classic_config.node.1", "a@b", None),
    ("definitions.skip_if_unchange", "true", None),
])
def test_a_key_that_guards_data_or_sets_a_limit_is_never_ignored(tmp_path, key, unsafe, harmless):
    (tmp_path / "a.conf").write_text(f"{key} = {unsafe}")
    refused = check("--config", tmp_path)
    assert (refused.returncode, key in refused.stderr) == (78, True)
    if harmless is not None:
        (tmp_path / "a.conf").write_text(f"{key} = {harmless}")
        accepted = check("--config", tmp_path)
        assert (accepted.returncode, accepted.stderr) == (0, "")


def test_unchanged_definitions_do_not_bring_a_deleted_user_back_on_any_node(start_cluster, tmp_path):
    def users():
        return sorted(row["user"] for row in json.loads(cluster[0].ctl("list_users", "--formatter", "json")))

    path = tmp_path / "definitions.json"
    path.write_text(json.dumps({"users": [{"name": "old", "password": "secret", "tags": "administrator"}]}))
    cluster = start_cluster(conf={"load_definitions": path, "definitions.skip_if_unchanged": True})
    cluster[0].ctl("delete_user", "old")
    for node in cluster:
        node.restart()
    assert users() == []
    path.write_text(json.dumps({"users": [{"name": "old"}, {"name": "new"}]}))
    cluster[1].restart()
    assert users() == ["new", "old"]
    cluster[0].ctl("delete_user", "old")
    cluster[2].conf["definitions.skip_if_unchanged"] = False
    cluster[2].restart()
    assert users() == ["new", "old"]
