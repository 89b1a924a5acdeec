"""A node that is started with no flags, as RabbitMQ is: by its variables and its directories."""
import os
import socket
import subprocess

import pytest

from harness import BUILD, is_listening, run_program

COOKIE = "SWQOKODSQALRPCLNMEQG"


class Installation:
    """A Broker whose files lie where RabbitMQ's would, under $SYS_PREFIX."""

    def __init__(self, broker):
        self.broker, self.root = broker, broker.directory
        self.etc, self.base = self.root / "etc/rabbitmq", self.root / "mnesia"
        (self.etc / "conf.d").mkdir(parents=True)
        (self.etc / "rabbitmq.conf").write_text("".join(f"{key} = {value}\n" for key, value in broker.conf.items()))
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("RABBITMQ_", "CONEY_"))}
        self.env |= {"SYS_PREFIX": str(self.root), "HOME": str(self.root)}
        self.set(MNESIA_BASE=self.base, NODENAME="rabbit@localhost", DIST_PORT=broker.peer_port)

    def set(self, **variables):
        self.env |= {f"RABBITMQ_{name}": str(value) for name, value in variables.items()}

    def launch(self):
        with self.broker.log_file.open("a") as log:
            self.broker.process = subprocess.Popen([BUILD / "coney"], stderr=log, env=self.env, start_new_session=True)
        return self.broker

    def start(self):
        return self.launch().await_serving()

    def ctl(self, *arguments):
        done = run_program("coneyctl", *arguments, env=self.env)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
def rabbit(new_broker):
    return Installation(new_broker())


def test_the_broker_and_coneyctl_find_the_node_by_the_variables(rabbit):
    rabbit.set(NODENAME="bunny", LOGS=rabbit.root / "logs/bunny.log")
    broker = rabbit.start()
    name = f"bunny@{socket.gethostname().split('.')[0]}"
    assert name in rabbit.ctl("status") and (rabbit.base / name / "identity").exists()
    assert (pid_file := rabbit.base / f"{name}.pid").read_text() == str(broker.process.pid)
    broker.stop()
    assert "stopped" in (rabbit.root / "logs/bunny.log").read_text()
    assert (broker.log(), pid_file.exists()) == ("", False)


def test_the_environment_says_where_each_value_came_from(rabbit):
    (rabbit.etc / "conf.d/10-a.conf").write_text("heartbeat = $(BEAT)\ndefault_vhost = file\nframe_max = 8192\n")
    (rabbit.etc / "conf.d/20-b.conf").write_text("frame_max = 16384\n")
    rabbit.env["BEAT"] = "7"
    rabbit.set(DEFAULT_VHOST="shop", ERLANG_COOKIE=COOKIE)
    rabbit.start()
    assert set(rabbit.ctl("environment").splitlines()) >= {
        f"heartbeat = 7  # {rabbit.etc}/conf.d/10-a.conf:1", f"frame_max = 16384  # {rabbit.etc}/conf.d/20-b.conf:1",
        "default_vhost = shop  # RABBITMQ_DEFAULT_VHOST", "cluster.secret = (hidden)  # RABBITMQ_ERLANG_COOKIE",
        "net_ticktime = 60  # default"}


def test_the_environment_file_gives_what_the_environment_does_not(rabbit):
    del rabbit.env["RABBITMQ_MNESIA_BASE"]
    (rabbit.etc / "rabbitmq-env.conf").write_text(
        '\ufeff# ours\r\nNODENAME=other@localhost\r\nTOP="$HOME/a b" # comment\r\nMNESIA_DIR=/nowhere\r\n'
        "export RABBITMQ_MNESIA_DIR=${TOP}/'$data'\r\nPID_FILE=$HOME/run/pid\r\n")
    broker = rabbit.start()
    assert "rabbit@localhost" in rabbit.ctl("status") and (rabbit.root / "a b/$data/identity").exists()
    assert (rabbit.root / "run/pid").read_text() == str(broker.process.pid)


@pytest.mark.parametrize("line", ["NODENAME=rabbit@$(hostname)", "NODENAME=`hostname`", "ulimit -n 9", "A='open"])
def test_a_command_in_the_environment_file_is_refused(rabbit, line):
    (rabbit.etc / "rabbitmq-env.conf").write_text(f"\n{line}\n")
    assert rabbit.launch().await_exit() == 78 and "rabbitmq-env.conf:2: expected NAME=value" in rabbit.broker.log()


def test_an_environment_file_with_bare_carriage_returns_is_not_taken_for_one_comment(rabbit):
    (rabbit.etc / "rabbitmq-env.conf").write_bytes(b"# ours\rDEFAULT_USER=app\r")
    assert rabbit.launch().await_exit() == 78 and "rabbitmq-env.conf:1: lines must end in LF" in rabbit.broker.log()


def test_rabbitmqs_data_is_never_taken_for_an_empty_directory(rabbit):
    (directory := rabbit.base / "rabbit@localhost").joinpath("msg_stores").mkdir(parents=True)
    assert rabbit.launch().await_exit() == 1 and "holds RabbitMQ's data" in rabbit.broker.log()
    assert [path.name for path in directory.iterdir()] == ["msg_stores"]
    rabbit.set(NODENAME="rabbit@renamed")
    assert f"although {directory} holds RabbitMQ's data" in rabbit.start().log()


@pytest.mark.parametrize("variables, file, listens", [
    ({}, None, False), ({}, COOKIE, True), ({"ERLANG_COOKIE": COOKIE}, "short", True),
    ({"ERLANG_COOKIE": "short"}, None, False),
    ({"SERVER_ADDITIONAL_ERL_ARGS": f"+S 1 -setcookie {COOKIE}"}, None, True)])
def test_a_sound_cookie_opens_the_port_for_peers(rabbit, variables, file, listens):
    rabbit.set(**variables)
    if file is not None:
        (rabbit.root / ".erlang.cookie").touch(0o600)
        (rabbit.root / ".erlang.cookie").write_text(file)
    assert is_listening(rabbit.start().peer_port) == listens


@pytest.mark.parametrize("variables, complaint", [
    ({"NODENAME": "rabbit@mq-0", "ERLANG_COOKIE": "short"}, "too short"),
    ({"NODENAME": "rabbit@mq-0"}, "Erlang cookie"),
    ({"ERLANG_COOKIE": COOKIE}, "needs a StatefulSet")])
def test_discovery_needs_a_secret_and_a_pods_name(rabbit, variables, complaint):
    (rabbit.etc / "conf.d/a.conf").write_text("cluster_formation.peer_discovery_backend = k8s")
    rabbit.set(**variables)
    assert rabbit.launch().await_exit() > 0 and complaint in rabbit.broker.log()
    assert ("too short" in run_program("coney", "--check", env=rabbit.env).stderr) == (complaint == "too short")


def test_a_check_lists_every_problem(rabbit):
    lines = ["heartbeat = soon", "hartbeat = 1", "no equals sign", "listeners.ssl.1 = 5671", "frame_max = $(UNSET)"]
    (rabbit.etc / "conf.d/a.conf").write_text("\n".join(lines + [f"unknown{n} = 1" for n in range(30)]))
    (rabbit.etc / "enabled_plugins").write_text("[my_plugin].")
    rabbit.set(SSL_VERIFY="verify_peer")
    done = run_program("coney", "--check", env=rabbit.env)
    assert done.returncode == 78 and len(done.stderr.splitlines()) == 37
    for text in ["my_plugin", "RABBITMQ_SSL_VERIFY", *(f"a.conf:{n + 1}: " for n in range(35))]:
        assert text in done.stderr
