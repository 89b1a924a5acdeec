"""RabbitMQ's usual deployments, played with their own variables, files, probes and hooks."""
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import requests

from containers import Site
from harness import GUEST, is_listening
from support import TIMEOUT, eventually
from test_partitions import own_namespace  # noqa: F401

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="making network namespaces needs root")

COOKIE = "SWQOKODSQALRPCLNMEQG"
LOGIN = ("app", "s3cret")
IMAGE_FILES = {"conf.d/10-defaults.conf": "loopback_users.guest = false\nlog.console = true\n"}
OPERATOR_FILES = {
    "conf.d/10-operatorDefaults.conf": """
        queue_master_locator                       = min-masters
        disk_free_limit.absolute                   = 20MB
        cluster_partition_handling                 = pause_minority
        cluster_formation.peer_discovery_backend   = rabbit_peer_discovery_k8s
        cluster_formation.k8s.host                 = kubernetes.default
        cluster_formation.k8s.address_type         = hostname
        cluster_formation.target_cluster_size_hint = 3
        cluster_name                               = mq
    """,
    "conf.d/11-default_user.conf": "default_user = app\ndefault_pass = s3cret\n",
    "conf.d/90-userDefinedConfiguration.conf": "total_memory_available_override_value = 1717986919\n",
    "operator/enabled_plugins": "[rabbitmq_peer_discovery_k8s,rabbitmq_prometheus,rabbitmq_management].",
}
STOP_HOOK = ("rabbitmq-upgrade await_online_quorum_plus_one -t 30 && "
             "rabbitmq-upgrade await_online_synchronized_mirror -t 30 && rabbitmq-upgrade drain -t 30")
CHART_FILES = {"rabbitmq.conf": """
    default_user = app
    cluster_name = mq
    cluster_formation.peer_discovery_backend  = rabbit_peer_discovery_k8s
    cluster_formation.k8s.host = kubernetes.default
    cluster_formation.k8s.address_type = hostname
    cluster_formation.k8s.service_name = mq-headless
    cluster_formation.k8s.hostname_suffix = .mq-headless.shop.svc.cluster.local
    cluster_formation.node_cleanup.interval = 10
    cluster_formation.node_cleanup.only_log_warning = true
    cluster_partition_handling = autoheal
    queue_master_locator = min-masters
    loopback_users.app = false
"""}


@pytest.fixture
def site(own_namespace, monkeypatch):  # noqa: F811
    monkeypatch.setenv("no_proxy", "*")
    with ExitStack() as cleanup:
        yield Site(Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="coney-"))), cleanup)


def compose_services(site, conf):
    env = {"RABBITMQ_DEFAULT_USER": "app", "RABBITMQ_DEFAULT_PASS": "s3cret", "RABBITMQ_ERLANG_COOKIE": COOKIE,
           "RABBITMQ_DIST_PORT": "25000", "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 2:2"}
    return [site.add(f"mq{number}", env, IMAGE_FILES | {"rabbitmq.conf": conf}, LOGIN) for number in (1, 2, 3)]


def operator_pods(site):
    pods = [site.add(f"mq-server-{number}.mq-nodes.shop", {}, OPERATOR_FILES, LOGIN) for number in range(3)]
    for pod in pods:
        pod.env |= {"RABBITMQ_NODENAME": pod.name, "RABBITMQ_USE_LONGNAME": "true",
                    "RABBITMQ_ENABLED_PLUGINS_FILE": f"{pod.directory}/etc/rabbitmq/operator/enabled_plugins"}
        (pod.directory / ".erlang.cookie").touch(0o600)
        (pod.directory / ".erlang.cookie").write_text(COOKIE)
    return pods


def chart_pods(site):
    env = {"RABBITMQ_FORCE_BOOT": "no", "RABBITMQ_LDAP_ENABLE": "no", "RABBITMQ_LOGS": "-",
           "RABBITMQ_ULIMIT_NOFILES": "65535", "RABBITMQ_USE_LONGNAME": "true", "RABBITMQ_ERL_COOKIE": COOKIE,
           "RABBITMQ_LOAD_DEFINITIONS": "no", "RABBITMQ_DEFINITIONS_FILE": "/app/load_definition.json",
           "RABBITMQ_SECURE_PASSWORD": "yes", "RABBITMQ_USERNAME": "app", "RABBITMQ_PASSWORD": "s3cret",
           "RABBITMQ_PLUGINS": "rabbitmq_management, rabbitmq_peer_discovery_k8s, rabbitmq_auth_backend_ldap"}
    pods = [site.add(f"mq-{number}.mq-headless.shop.svc.cluster.local", env, CHART_FILES, LOGIN) for number in range(3)]
    for pod in pods:
        pod.env |= {"RABBITMQ_NODE_NAME": pod.name, "RABBITMQ_MNESIA_DIR": f"{pod.volume}/{pod.name}"}
    return pods


def start(pods):
    for pod in [pod.launch() for pod in pods]:
        pod.await_serving()


def await_cluster(pods):
    for pod in pods:
        pod.await_serving()
        eventually(lambda: sorted(row["name"] for row in pod.http.get("nodes") if row["running"]),
                   [each.name for each in pods])


def await_replicas(pod, queue, count=3):
    def voters():
        rows = pod.http.get("queues", "quorum", "/", queue, "status")
        return sum(row["Raft State"] in ("leader", "follower") and row["Membership"] == "voter" for row in rows)
    eventually(voters, count)


def fill_queue(pod):
    client = pod.client()
    client.publish(queue := client.queue("quorum"), "paid")
    return queue


def await_log(pod, text):
    eventually(lambda: text in pod.log())


def lose_disk(pod):
    pod.delete()
    shutil.rmtree(pod.volume)
    pod.volume.mkdir()
    pod.log_file.write_text("")


def test_compose_with_the_official_images_variables(site):
    nodes = "".join(f"cluster_formation.classic_config.nodes.{n} = rabbit@mq{n}\n" for n in (1, 2, 3))
    start(services := compose_services(site, nodes))
    await_cluster(services)
    assert services[0].http.request("GET", "whoami", auth=GUEST).status_code == 401
    services[1].exec("rabbitmq-diagnostics -q ping; rabbitmq-diagnostics -q check_port_connectivity;"
                     "rabbitmqctl wait $RABBITMQ_MNESIA_BASE/rabbit@mq2.pid")
    queue = fill_queue(services[0])
    for service in services:
        service.delete()
    start(services)
    assert services[2].client().drain(queue) == ["paid"]


def test_dns_discovery_forms_one_cluster_and_takes_a_later_node_in(site):
    site.names.service = "mq"
    services = compose_services(site, "cluster_formation.peer_discovery_backend = dns\n"
                                      "cluster_formation.dns.hostname = mq\n")
    start([services[2].schedule(), services[1].schedule()])
    await_cluster(services[1:])
    queue = fill_queue(services[1])
    services[0].start()
    await_cluster(services)
    await_replicas(services[0], queue)
    assert sum(service.log().count("founding one") for service in services) == 1


def test_the_operators_pods_start_together_and_roll_with_its_probes_and_stop_hook(site):
    def has_target_size(pod):
        return requests.get(f"{pod.http_url}/api/health/checks/reached-target-cluster-size").status_code == 200

    pods = operator_pods(site)
    for pod in pods:
        pod.schedule(announce=False).launch()
    pods[0].await_serving()
    assert not has_target_size(pods[0]) and not any(is_listening(5672, pod.host) for pod in pods[1:])
    queue = fill_queue(pods[0])
    for pod in pods:
        pod.announce()
    await_cluster(pods)
    assert all(map(has_target_size, pods))
    await_replicas(pods[0], queue)
    pods[0].exec("rabbitmqctl enable_feature_flag all;"
                 "rabbitmq-plugins set rabbitmq_peer_discovery_k8s rabbitmq_prometheus rabbitmq_management")
    for pod in reversed(pods):
        pod.exec(STOP_HOOK)
        pod.delete()
        pod.start()
        eventually(lambda: has_target_size(pod))
    pods[0].exec("rabbitmq-queues rebalance all")
    assert pods[1].client().drain(queue) == ["paid"]


def test_a_pod_answers_its_probe_while_the_name_server_keeps_it_waiting(site):
    site.names.may_answer.clear()
    pod = chart_pods(site)[0].launch()
    assert site.names.was_asked.wait(TIMEOUT)
    pod.exec("timeout 20 rabbitmq-diagnostics -q ping")
    assert not is_listening(5672, pod.host)
    site.names.may_answer.set()
    pod.await_serving()


def test_bitnamis_compose_services_join_the_node_that_they_name(site):
    env = {"RABBITMQ_ERL_COOKIE": COOKIE, "RABBITMQ_USERNAME": "app", "RABBITMQ_PASSWORD": "s3cret"}
    joining = env | {"RABBITMQ_CLUSTER_NODE_NAME": "rabbit@mq1"}
    start(services := [site.add("mq1", env, {}, LOGIN), site.add("mq2", joining, {}, LOGIN)])
    await_cluster(services)


@pytest.fixture
def chart(site):
    """The pods of a chart that starts each when the one before is ready, and a queue from before the second."""
    pods = chart_pods(site)
    queue = fill_queue(pods[0].start())
    for pod in pods[1:]:
        pod.start().exec("rabbitmq-diagnostics -q check_running && rabbitmq-diagnostics -q check_local_alarms")
    await_cluster(pods)
    await_replicas(pods[0], queue)
    return pods, queue


def test_a_chart_starts_its_pods_one_at_a_time_and_again_after_a_full_stop(chart):
    pods, queue = chart
    for pod in reversed(pods):
        pod.delete()
    for pod in pods:
        pod.launch().exec("until rabbitmq-diagnostics -q ping; do sleep 0.1; done")
    await_cluster(pods)
    assert pods[2].client().drain(queue) == ["paid"]


@pytest.mark.parametrize("obstacle", ["frozen pods", "failing name server"])
def test_the_first_pod_with_an_empty_disk_founds_nothing_while_it_cannot_ask_the_others(site, chart, obstacle):
    pods, queue = chart
    lose_disk(pods[0])
    site.names.is_failing = obstacle == "failing name server"
    for pod in pods[1:] if obstacle == "frozen pods" else []:
        pod.freeze()
    await_log(pods[0].launch(), "waiting to join a cluster")
    site.names.is_failing = False
    for pod in pods[1:]:
        pod.thaw()
    await_cluster(pods)
    assert pods[0].client().drain(queue) == ["paid"] and "founding one" not in pods[0].log()


@pytest.mark.parametrize("holds_a_message", [False, True])
def test_a_first_pod_that_started_empty_and_alone_gives_way_to_the_others(chart, holds_a_message):
    pods, queue = chart
    for pod in reversed(pods):
        pod.delete()
    lose_disk(pods[0])
    client = pods[0].start().client()
    client.publish(stray := client.queue(), *["late"] * holds_a_message)
    start(pods[1:])
    await_log(pods[0], "serves no more clients")
    if holds_a_message:
        assert not is_listening(5672, pods[0].host)
        assert requests.get(f"{pods[0].http_url}/api/health/checks/ready-to-serve-clients").status_code == 503
        taken = pods[0].http.post("queues", "/", stray, "get", count=1, ackmode="ack_requeue_false", encoding="auto")
        assert [message["payload"] for message in taken] == ["late"]
    await_log(pods[0], "restarting")
    await_cluster(pods)
    assert pods[0].client().drain(queue) == ["paid"]
