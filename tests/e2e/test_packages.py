"""Installed outside the checkout, by `make install` or from the Debian package, Coney does its job."""
import json
import re
import subprocess

import pytest

from harness import BUILD, ROOT, SANITIZED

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
    pages = {page.name for page in root.glob("usr/share/man/*/*")}
    assert pages == {"coney.8.gz", "coneyctl.1.gz", "coney-bench.1.gz"}
    run(root / "usr/bin/coney", "--check", "--config", root / "etc/coney/coney.conf")
    assert_works(root / "usr", new_broker())
    run("lintian", "--fail-on", "error,warning", package)


def test_the_documents_that_are_installed_are_whole(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path)
    documents = tmp_path / "share/doc/coney"
    links = re.findall(r"\]\(([^)#:]+)[)#]", (documents / "README.md").read_text())
    assert len(links) > 10 and [link for link in links if not (documents / link).exists()] == []

    notices = (documents / "copyright").read_text()
    packages = json.loads((ROOT / "ui/package-lock.json").read_text())["packages"]
    bundled = [f"ui/{path}/*" for path, package in packages.items() if path and not package.get("dev")]
    assert [name for name in ["libraft", "LGPL-3", "/GPL-3", *bundled] if name not in notices] == []

    page = run("zcat", tmp_path / "share/man/man1/coney-bench.1.gz").replace("\\-", "-")
    options = re.findall(r"^  (--\S+)", run(BUILD / "coney-bench", "--help"), re.MULTILINE)
    assert options and re.findall(r"^\.B (--\S+)", page, re.MULTILINE) == options
