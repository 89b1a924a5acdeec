"""Runs the image that `make image` built under runc, on a network of its own. It needs root."""
import json
import os
import subprocess
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("support")
from harness import BUILD  # noqa: E402
from support import unique  # noqa: E402


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """A bundle: the image's files in rootfs/, and what it asks of a runtime in config.json."""
    directory = tmp_path_factory.mktemp("image")
    run("tar", "-xf", BUILD / "coney-image.tar", "-C", directory)
    run("umoci", "unpack", "--image", f"{directory}:coney", directory / "bundle")
    yield directory / "bundle"
    run("rm", "-r", directory)


class Container:
    """As Kubernetes runs a restricted pod: a read-only root, no capabilities, and one volume."""

    def __init__(self, image, directory, hostname, network, env, files, resources, user):
        self.name, self.directory, self.process = unique("coney"), directory, None
        spec = json.loads((image / "config.json").read_text())
        spec["root"] = {"path": str(image / "rootfs"), "readonly": True}
        spec["hostname"] = hostname
        spec["process"] |= {"terminal": False, "capabilities": {}, "noNewPrivileges": True}
        inherited = dict(entry.split("=", 1) for entry in spec["process"]["env"])
        spec["process"]["env"] = [f"{name}={value}" for name, value in (inherited | env).items()]
        spec["process"]["user"] = user or spec["process"]["user"]
        spec["linux"]["resources"] |= resources
        next(space for space in spec["linux"]["namespaces"] if space["type"] == "network")["path"] = network
        spec["mounts"] = [mount for mount in spec["mounts"] if mount["destination"] != "/var/lib/rabbitmq"]
        directory.mkdir()
        run("cp", "-a", image / "rootfs/var/lib/rabbitmq", directory / "volume")
        sources = {"/var/lib/rabbitmq": directory / "volume"}
        for number, (path, text) in enumerate(files.items()):
            sources[path] = directory / f"file{number}"
            sources[path].write_text(text)
        spec["mounts"] += [{"destination": path, "type": "bind", "source": str(source), "options": ["bind"]}
                           for path, source in sources.items()]
        (directory / "config.json").write_text(json.dumps(spec))

    def launch(self):
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(["runc", "run", "--bundle", self.directory, self.name],
                                            stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self

    def log(self):
        return (self.directory / "log").read_text()

    def succeeds(self, *command):
        assert self.process.poll() is None, self.log()
        return subprocess.run(["runc", "exec", self.name, *command], capture_output=True).returncode == 0

    def execute(self, *command):
        return run("runc", "exec", self.name, *command)

    def stop(self):
        run("runc", "kill", self.name, "TERM")
        assert self.process.wait(30) == 0, self.log()

    def remove(self):
        subprocess.run(["runc", "delete", "--force", self.name], capture_output=True)
        self.process.wait()
        print(self.log())


@pytest.fixture
def launch(image, tmp_path):
    """Starts containers on one bridge. The first is 10.0.0.1, the next 10.0.0.2, and so on."""
    def namespace():
        name = unique("coney")
        run("ip", "netns", "add", name)
        stack.callback(run, "ip", "netns", "delete", name)
        run("ip", "-n", name, "link", "set", "lo", "up")
        return name

    def launch_one(hostname, env=None, files=None, resources=None, user=None):
        number, space = len(os.listdir(tmp_path)) + 1, namespace()
        run("ip", "-n", hub, "link", "add", f"port{number}", "up", "master", "bridge", "type", "veth",
            "peer", "eth0", "netns", space)
        run("ip", "-n", space, "address", "add", f"10.0.0.{number}/24", "dev", "eth0")
        run("ip", "-n", space, "link", "set", "eth0", "up")
        files = {"/etc/nsswitch.conf": "hosts: files\n"} | (files or {})
        container = Container(image, tmp_path / str(number), hostname, f"/run/netns/{space}", env or {}, files,
                              resources or {}, user)
        stack.callback(container.launch().remove)
        return container

    def outside(*command):
        return run("ip", "netns", "exec", hub, *command)

    with ExitStack() as stack:
        hub = namespace()
        run("ip", "-n", hub, "link", "add", "name", "bridge", "up", "type", "bridge")
        run("ip", "-n", hub, "address", "add", "10.0.0.254/24", "dev", "bridge")
        launch_one.outside = outside
        yield launch_one
