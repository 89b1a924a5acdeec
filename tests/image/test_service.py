"""The Debian package under a real systemd, in a container booted from the image's base."""
import os
import signal
import subprocess
from pathlib import Path

import pytest

from conftest import run
from harness import BUILD
from support import eventually


@pytest.fixture
def machine(tmp_path):
    """Runs shell commands in a Debian that has booted with no network, and has the package in /root."""
    root = tmp_path / "root"
    root.mkdir()
    run("tar", "-xf", BUILD / "image-base.tar", "-C", root)
    run("cp", *BUILD.glob("coney_*.deb"), root / "root/coney.deb")
    run("chroot", root, "sh", "-ec", """
        apt-get update
        apt-get install -y --no-install-recommends systemd
        apt-get install -y --no-install-recommends --download-only /root/coney.deb""",
        env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
    with subprocess.Popen(["systemd-nspawn", "--boot", "--directory", root, "--private-network", "--register=no",
                           "--keep-unit", "--link-journal=no", "--console=pipe"], stdin=subprocess.DEVNULL) as nspawn:
        def init():
            assert nspawn.poll() is None, "systemd-nspawn cannot boot a container here"
            children = Path(f"/proc/{nspawn.pid}/task/{nspawn.pid}/children").read_text().split()
            return next((pid for pid in children if Path(f"/proc/{pid}/root/run/systemd/private").exists()
                         and Path(f"/proc/{pid}/root/root/coney.deb").exists()), None)

        try:
            eventually(lambda: init() is not None)
            yield lambda script: run("nsenter", "--target", init(), "--all", "sh", "-ec", script).strip()
        finally:
            nspawn.send_signal(signal.SIGTERM)
    run("rm", "-r", root)


def test_the_service_starts_restarts_reloads_and_keeps_its_data(machine):
    def unit(name):
        return machine(f"systemctl show coney --value --property {name}")

    machine("apt-get install -y --no-install-recommends /root/coney.deb")
    assert [unit(name) for name in ["ActiveState", "UnitFileState", "User"]] == ["active", "enabled", "coney"]
    machine("coneyctl add_vhost kept; systemctl reload coney; systemctl kill --signal KILL coney")
    eventually(lambda: (unit("NRestarts"), unit("ActiveState")), ("1", "active"))
    assert "kept" in machine("coneyctl list_vhosts")

    machine("systemctl stop coney")
    assert (unit("Result"), unit("ExecMainStatus")) == ("success", "0")
    eventually(lambda: "stopped" in machine("journalctl --unit coney --output cat _COMM=coney"))

    machine("echo 'no_such_key = 1' >>/etc/coney/coney.conf; ! systemctl start coney")
    assert (unit("ActiveState"), unit("ExecMainStatus")) == ("failed", "78")

    machine("apt-get purge -y coney; apt-get install -y --no-install-recommends /root/coney.deb")
    assert "kept" in machine("coneyctl list_vhosts")
