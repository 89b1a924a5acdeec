"""The commands in docs/walkthroughs/ do what those pages show.

Each page runs on a broker of its own, or on three nodes if it contains `<!-- three nodes -->`. In a
`console` block, a line that starts with `$ ` is a command, and the lines after it must appear in its
output, in order. In those, `...` stands for any text and a run of spaces for any white space.

Variables last from one command to the next. A command that ends with `&` runs until the page ends. One
that only looks (see LOOKS) is repeated until it shows what the page says.
"""
import os
import re
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from harness import BUILD, ROOT
from support import TIMEOUT

PAGES = sorted((ROOT / "docs/walkthroughs").glob("*.md"))
LOOKS = re.compile(r"coneyctl (-\S+ (coney@\S+ )?)*(list_|browse_|check_|doctor|\w*status)|^curl -s ")
SERVICE = re.compile(r"(?:ssh (host\d) )?sudo systemctl (stop|start|restart) coney")


def steps_of(page):
    """Yields each command with the lines that it must print."""
    for block in re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        for step in re.split(r"^\$ ", re.sub(r"\\\n\s*", " ", block), flags=re.MULTILINE)[1:]:
            command, *lines = step.splitlines()
            yield command, [line for line in lines if line.strip()]


def shows(output, lines):
    patterns = [".*".join(re.escape(part) for part in " ".join(line.split()).split("...")) for line in lines]
    printed = (" ".join(line.split()) for line in output.splitlines())
    return all(any(re.fullmatch(pattern, line) for line in printed) for pattern in patterns)


class Terminal:
    """A shell on host1, where the pages' names and ports lead to the test's nodes."""

    def __init__(self, nodes, directory):
        self.nodes, self.directory, self.background = nodes, directory, []
        first = nodes[0]
        self.names = {f"coney@host{number}": node.name for number, node in enumerate(nodes, 1)} | {
            "localhost:5672": f"{first.host}:{first.port}", "localhost:15672": f"{first.host}:{first.http_port}",
            "localhost:15692": f"{first.host}:{first.metrics_port}", "/usr/share/doc/coney/": f"{ROOT}/",
            "sudo ": "", "coney-bench ": "coney-bench " + f"--uri {first.url} "}
        self.environment = os.environ | {
            "PATH": f"{BUILD}:/usr/bin:/bin", "CONEY_DATA_DIR": str(first.data_dir), "AMQP_URL": first.url,
            "PYTHONDONTWRITEBYTECODE": "1"}
        (directory / "variables").touch()

    def translate(self, text):
        return re.sub("|".join(map(re.escape, self.names)), lambda found: self.names[found[0]], text)

    def start(self, script):
        return subprocess.Popen(["bash", "-ac", f"source variables; {script}"], cwd=self.directory, text=True,
                                env=self.environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                stderr=subprocess.STDOUT, start_new_session=True)

    def run(self, command):
        """Returns whether it succeeded, and its output."""
        if service := SERVICE.fullmatch(command):
            getattr(self.nodes[int((service[1] or "host1")[-1]) - 1], service[2])()
            return True, ""
        if command.endswith("&"):
            self.background.append(self.start(self.translate(command[:-1]) + " >/dev/null"))
            return True, ""
        keep_variables = "export -p | grep -Ev '^declare -i?r' >variables"
        shell = self.start(f"{self.translate(command)}\nstatus=$?; {keep_variables}; exit $status")
        output = shell.communicate(timeout=2 * TIMEOUT)[0]
        return shell.returncode == 0, output

    def close(self):
        for shell in self.background:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            shell.communicate()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_a_walkthrough_works_as_written(path, start_broker, start_cluster, tmp_path):
    page = path.read_text()
    terminal = Terminal(start_cluster().nodes if "<!-- three nodes -->" in page else [start_broker()], tmp_path)
    steps = list(steps_of(page))
    assert steps
    try:
        for command, lines in steps:
            lines = [terminal.translate(line) for line in lines]
            deadline = time.monotonic() + (TIMEOUT if LOOKS.search(command) else 0)
            while not ((result := terminal.run(command))[0] and shows(result[1], lines)):
                assert time.monotonic() < deadline, "\n".join([f"$ {command}", result[1], "expected:", *lines])
                time.sleep(0.1)
    finally:
        terminal.close()


def test_output_that_differs_from_the_page_is_noticed():
    assert shows("a\t1\nb 2\nc 3\n", ["a   1", "c ..."])
    assert not shows("a 1\nb 2\n", ["b 2", "a 1"])
    assert not shows("a 10\n", ["a 1"])
