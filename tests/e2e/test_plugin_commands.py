"""rabbitmq-plugins, with a broker and, as in a Dockerfile, without one."""
import json

import pytest
from harness import BUILD, is_listening, run_program


@pytest.fixture
def node(new_broker):
    node = new_broker()
    (node.directory / "enabled_plugins").write_text("[rabbitmq_management].\n")
    (node.directory / "rabbitmq-plugins").symlink_to(BUILD / "coneyctl")
    return node


def plugins(node, *arguments, status=0):
    done = run_program(node.directory / "rabbitmq-plugins", "--data-dir", node.data_dir, *arguments)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stderr


def test_plugins_are_listed_enabled_and_disabled_on_a_running_node(node):
    node.start()
    assert plugins(node, "list", "-E", "-m").split() == ["rabbitmq_management"]
    assert "[E*] rabbitmq_management " in plugins(node, "-n", "rabbit", "list", "-e")
    assert "[  ] rabbitmq_prometheus " in plugins(node, "list", "prom")
    plugins(node, "is_enabled", "rabbitmq_prometheus", status=69)
    assert "started 1 plugins." in plugins(node, "enable", "--online", "rabbitmq_prometheus")
    assert "unchanged" in plugins(node, "enable", "rabbitmq_prometheus")
    plugins(node, "is_enabled", "rabbitmq_prometheus", "rabbitmq_management")
    assert is_listening(node.metrics_port)
    plugins(node, "set", "rabbitmq_prometheus")
    assert not is_listening(node.http_port)
    assert "rabbitmq_unheard_of" in plugins(node, "enable", "rabbitmq_unheard_of", status=70)
    plugins(node, "disable", "--all")
    assert json.loads(plugins(node, "list", "-e", "--formatter", "json")) == {"status": "running", "plugins": []}
    assert str(node.directory / "enabled_plugins") in plugins(node, "directories")


def test_the_file_is_changed_while_no_broker_runs(node):
    node.conf_file.touch()
    plugins(node, "enable", "--online", "rabbitmq_prometheus", status=69)
    assert "Offline change" in plugins(node, "enable", "--config", node.conf_file, "rabbitmq_prometheus")
    plugins(node, "enable", "--offline", "--config", node.conf_file, "rabbitmq_unheard_of", status=70)
    node.start()
    plugins(node, "disable", "--offline", "rabbitmq_prometheus")
    assert is_listening(node.metrics_port)
    node.restart()
    assert not is_listening(node.metrics_port) and is_listening(node.http_port)


def test_keeping_one_plugin_as_ansible_does_leaves_it_running(node):
    (node.directory / "enabled_plugins").unlink()
    assert "unchanged" in plugins(node, "enable", "--offline", "rabbitmq_management")
    node.start()
    for name in set(plugins(node, "list", "-E", "-m").split()) - {"rabbitmq_management"}:
        plugins(node, "disable", "--online", name)
    assert is_listening(node.http_port) and not is_listening(node.metrics_port)
