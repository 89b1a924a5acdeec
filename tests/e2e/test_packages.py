"""Installed outside the checkout, by `make install` or from the Debian package, Coney does its job."""
import subprocess

import pytest

from harness import BUILD, SANITIZED

pytestmark = pytest.mark.skipif(SANITIZED, reason="only the optimised build is packaged")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_works(prefix, broker):
    broker.program = prefix / "bin/coney"
    client = broker.start().connect()
    client.publish(client.queue(name="jobs"), "kept", delivery_mode=2)
    broker.restart(kill=True)
    listed = run(prefix / "lib/coney/bin/rabbitmqctl", "--data-dir", broker.data_dir, "list_queues", "--silent")
    assert listed == "jobs\t1\n"
    assert broker.connect().drain("jobs") == ["kept"]


def test_make_install_gives_a_working_broker(new_broker, tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path)
    assert f"ExecStart={tmp_path}/bin/coney " in (tmp_path / "lib/systemd/system/coney.service").read_text()
    assert_works(tmp_path, new_broker())

    def completions(*words):
        script = f"""source {tmp_path}/share/bash-completion/completions/{words[0]}
            COMP_WORDS=({tmp_path}/bin/{" ".join(words)}) COMP_CWORD={len(words) - 1}
            _{words[0]} "$COMP_WORDS" {words[-1]} {words[-2]} && echo "${{COMPREPLY[@]}}" """
        return run("bash", "-c", script).split()

    assert completions("coney", "--da") == ["--data-dir"]
    assert completions("coneyctl", "--data-dir", "x", "list_que") == ["list_queues"]


def test_the_debian_package_holds_a_working_service(new_broker, tmp_path):
    run("cpack", "-B", tmp_path, cwd=BUILD)
    [package], root = tmp_path.glob("coney_*.deb"), tmp_path / "root"
    run("dpkg-deb", "--raw-extract", package, root)
    assert {"conffiles", "postinst", "prerm", "postrm"} <= {file.name for file in (root / "DEBIAN").iterdir()}
    assert "libuv1" in run("dpkg-deb", "--field", package, "Depends")
    unit, service = (root / "usr/lib/systemd/system/coney.service").read_text().split("[Service]")
    assert "ExecStart=/usr/bin/coney " in service
    assert "\nStartLimitIntervalSec=0\n" in unit
    assert {page.name for page in root.glob("usr/share/man/*/*")} == {"coney.8", "coneyctl.1", "coney-bench.1"}
    run(root / "usr/bin/coney", "--check", "--config", root / "etc/coney/coney.conf")
    assert_works(root / "usr", new_broker())
