"""The image does what RabbitMQ's does, alone and as the Compose file and the manifests run it."""
import json
import re
import sys
import tarfile

import pytest
import yaml

from conftest import run
from harness import BUILD, ROOT
from support import eventually

SECRET = "0123456789abcdef0123"
PUBLISH = """
import sys, pika
channel = pika.BlockingConnection(pika.URLParameters(sys.argv[1])).channel()
channel.confirm_delivery()
channel.queue_declare("jobs", durable=True, arguments={"x-queue-type": "quorum"})
channel.basic_publish("", "jobs", b"kept")
"""


def await_ready(*containers):
    for container in containers:
        eventually(lambda: container.succeeds("rabbitmq-diagnostics", "-q", "check_running"))


def assert_has_the_job(container):
    eventually(lambda: container.execute("rabbitmqctl", "list_queues", "--silent"), "jobs\t1\n")


def test_it_is_under_40_mb_more_than_its_base(image):
    with tarfile.open(BUILD / "coney-image.tar") as archive:
        def blob(descriptor):
            return archive.extractfile("blobs/" + descriptor["digest"].replace(":", "/"))

        base, *added = json.load(blob(json.load(archive.extractfile("index.json"))["manifests"][0]))["layers"]
        size = sum(file.size for layer in added for file in tarfile.open(fileobj=blob(layer)))
    print(f"{size / 1e6:.1f} MB")
    assert 1e6 < size < 40e6


@pytest.mark.parametrize("user", [None, {"uid": 1000680000, "gid": 0}], ids=["its own user", "any user"])
def test_it_keeps_messages_in_its_volume_and_stops_cleanly(launch, user):
    node = launch("one", user=user)
    await_ready(node)
    assert node.execute("id", "-u") == f"{user['uid'] if user else 999}\n"
    assert not node.succeeds("touch", "/tmp/file")
    launch.outside(sys.executable, "-c", PUBLISH, "amqp://guest:guest@10.0.0.1/")
    node.stop()
    assert node.log().rstrip().endswith("stopped")
    await_ready(node.launch())
    assert_has_the_job(node)
    assert list((node.directory / "volume/mnesia").rglob("coney.pid"))


def test_it_has_what_the_operator_and_scripts_call(launch):
    node = launch("one")
    await_ready(node)
    node.execute("bash", "-ec", """
        for name in sh sed rabbitmqctl rabbitmq-{server,diagnostics,plugins,queues,streams,upgrade}; do type $name; done
        test -d /etc/rabbitmq/conf.d -a -d /var/log/rabbitmq -a -s /etc/ssl/certs/ca-certificates.crt
        docker-entrypoint.sh rabbitmq-server --version
        rabbitmqctl enable_feature_flag all
        rabbitmq-queues rebalance all
        rabbitmq-upgrade await_online_quorum_plus_one -t 5
        rabbitmq-upgrade drain""")


def test_it_keeps_to_the_limits_of_its_cgroup(launch):
    node = launch("one", resources={"memory": {"limit": 200_000_000 // 4096 * 4096},
                                    "cpu": {"quota": 50000, "period": 100000}})
    await_ready(node)
    report = json.loads(launch.outside(sys.executable, "-c", """
import requests
print(requests.get("http://10.0.0.1:15672/api/nodes", auth=("guest", "guest"), proxies={"http": ""}).text)"""))[0]
    assert (report["mem_limit"], report["processors"]) == (pytest.approx(120e6, rel=0.001), 1)
    assert "does not poll" in node.log()


def from_compose():
    """For each node: its host name, its name on the network, its variables and its files."""
    compose = yaml.safe_load((ROOT / "packaging/compose.yaml").read_text())
    for service in compose["services"].values():
        env = {name: re.sub(r"\$\{.*\}", SECRET, value) for name, value in service["environment"].items()}
        files = {config["target"]: (ROOT / "packaging" / compose["configs"][config["source"]]["file"]).read_text()
                 for config in service["configs"]}
        yield service["hostname"], service["hostname"], env, files


def from_kubernetes():
    objects = {item["kind"]: item for item in yaml.safe_load_all((ROOT / "packaging/kubernetes.yaml").read_text())}
    pods = objects["StatefulSet"]["spec"]
    [container] = pods["template"]["spec"]["containers"]
    assert container["image"] == run(BUILD / "coney", "--version").strip().replace(" ", ":")
    files = {f"/etc/rabbitmq/conf.d/{name}": text for name, text in objects["ConfigMap"]["data"].items()}
    for number in range(pods["replicas"]):
        env = {"POD_NAME": f"coney-{number}", "POD_NAMESPACE": "shop"}
        for variable in container["env"][2:]:
            env[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], variable.get("value", SECRET))
        yield env["POD_NAME"], f"{env['POD_NAME']}.{pods['serviceName']}.shop", env, files


@pytest.mark.parametrize("deployment", [from_compose, from_kubernetes])
def test_three_nodes_form_a_cluster_that_outlives_one(launch, deployment):
    plans = list(deployment())
    hosts = "".join(f"10.0.0.{number} {plan[1]}\n" for number, plan in enumerate(plans, 1))
    nodes = [launch(hostname, env, files | {"/etc/hosts": hosts}) for hostname, _, env, files in plans]
    await_ready(*nodes)
    nodes[0].execute("rabbitmqctl", "await_online_nodes", "3")
    assert nodes[2].execute("rabbitmqctl", "list_users", "--silent") == "admin\t[administrator]\n"
    launch.outside(sys.executable, "-c", PUBLISH, f"amqp://admin:{SECRET}@10.0.0.1/")
    nodes[0].execute("rabbitmq-upgrade", "await_online_quorum_plus_one", "-t", "30")
    nodes[0].stop()
    assert_has_the_job(nodes[1])
