"""What the suites share: run the tests that expected/NAME.txt lists, and say which failed."""
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from broker import Broker, isolate

HERE = Path(__file__).resolve().parent
DEADLINE = 900  # seconds for a whole suite; tests not reached by then fail
PASS = "pass"  # any other result is the reason for a failure


def one_line(text):
    return " ".join(text.split())[:300] or "failed"


def printed_results(output):
    """The results in lines of the form "@@<tab>name<tab>result"."""
    rows = (line.partition("@@\t")[2].split("\t", 1) for line in output.splitlines())
    return {row[0]: one_line(row[1]) for row in rows if len(row) == 2}


class Suite:
    """A test is named "group::test", or "group" if it is alone. Each group runs in its own process."""

    conf = ""  # the broker's rabbitmq.conf

    def __init__(self, name, verbose):
        self.name, self.verbose = name, verbose

    def install(self):
        """Fetches and builds the suite, while the network is still there."""
        raise NotImplementedError

    def set_up(self):
        """Prepares the scratch folder, once the broker runs."""

    def run(self, group, tests):
        """Runs those tests of the group and returns {test: result}."""
        raise NotImplementedError

    def sh(self, *command, cwd=None, **env):
        """Runs a command in the scratch folder and returns its output. Ends its children too."""
        env = os.environ | {"PATH": f"{self.scratch}:{os.environ['PATH']}"} | env
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(command, cwd=cwd or self.scratch, env=env, stdin=subprocess.DEVNULL,
                                       stdout=log, stderr=log, start_new_session=True)
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(self.deadline - time.monotonic())
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            log.seek(0)
            output = log.read()
        if self.verbose:
            print(output)
        return output

    def script(self, name, body):
        """Puts a shell script on the tests' PATH."""
        (self.scratch / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.scratch / name).chmod(0o755)

    def check(self, words):
        """Exits with 0 if all the listed tests that have one of `words` in their name pass."""
        listed = (HERE / "expected" / f"{self.name}.txt").read_text().splitlines()
        expected = [test for test in listed if any(word in test for word in words or [""])]
        self.install()
        isolate()
        with tempfile.TemporaryDirectory(prefix="suite-") as scratch:
            self.scratch, self.deadline = Path(scratch), time.monotonic() + DEADLINE
            self.broker = Broker(self.scratch, self.conf)
            try:
                results = dict(self._run_groups(expected))
            finally:
                self.broker.stop(signal.SIGKILL)
            if self.verbose:
                print(self.broker.output())
        failed = [test for test in expected if results.get(test) != PASS]
        for test in failed:
            print(f"FAIL {test}\n       {results.get(test, 'no result: crashed or out of time')}")
        print(f"{self.name}: {len(expected) - len(failed)} of {len(expected)} pass")
        sys.exit(1 if failed or not expected else 0)

    def _run_groups(self, tests):
        groups = {}
        for test in tests:
            group, _, name = test.partition("::")
            groups.setdefault(group, []).append(name)
        self.broker.start()
        # The tests name a node that is not there.
        self.script("rabbitmqctl", f'[ "$1" != -n ] || shift 2\nexec {shlex.join(self.broker.ctl)} "$@"')
        self.set_up()
        for group, names in groups.items():
            if time.monotonic() > self.deadline:
                print(f"out of time after {DEADLINE} s, before {group}")
                return
            results = self.run(group, names)
            if not self.broker.is_alive():
                print(f"the broker died during {group}:\n{self.broker.output()[-4000:]}")
                results = dict.fromkeys(names, "the broker died")
                self.broker.start()
            for name, result in results.items():
                yield f"{group}::{name}" if name else group, result
