"""The broker tests of Mosquitto 2.0.21 that hold for any MQTT broker: scenarios, and single packets.

Beyond what the specification demands, they expect that a session's packet identifiers count up from 1, that the
members of a shared subscription take turns in the order in which they joined, that an acknowledgement of an unknown
identifier is no error, that a SUBACK precedes its retained messages, and that a 5.0 client is told with a
DISCONNECT that it broke the protocol.
"""
import collections
import json
import re
import shutil
import signal
import socket
import tempfile
import threading
from pathlib import Path

import debian
from suite import HERE, PASS, Suite, one_line


class Mosquitto(Suite):
    conf = "mqtt.listeners.tcp.1 = 127.0.0.1:1883\nmqtt.topic_alias_maximum = 10\n"

    def install(self):
        self.tests = debian.source("mosquitto", "2.0.21", "trixie") / "test/broker"

    def run(self, group, tests):
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            if group.endswith(".json"):
                return self.run_cases(Path(folder), group, tests)
            output = self.run_script(Path(folder), group)
        return {"": PASS if output.endswith("\nthe script passed\n") else one_line(
            re.sub(r"^(Traceback| ).*", "", output, flags=re.M) or "out of time")}

    def run_cases(self, folder, file, tests):
        """Hands Mosquitto's runner a copy of the file with just the wanted cases, under names that are unique."""
        seen, chosen = collections.Counter(), []
        for group in json.loads((self.tests / "data" / file).read_text()):
            for case in group["tests"]:
                name = " ".join(f"{group['group']} {case['name']}".split())
                seen[name] += 1
                unique = name if seen[name] == 1 else f"{name} ({seen[name]})"
                if unique in tests:
                    title, _, rest = unique.partition(" ")
                    chosen.append({"group": title, "tests": [case | {"name": rest}]})
        (folder / "data").mkdir()
        (folder / "data" / file).write_text(json.dumps(chosen))
        lines = re.findall(r"^\033\[3([12])m(.*?)(?: failed: (.*))?\033\[0m$",
                           self.run_script(folder, "msg_sequence_test.py"), re.M)
        return {name: PASS if colour == "2" else one_line(reason) for colour, name, reason in lines}

    def run_script(self, folder, name):
        with socket.create_server(str(folder / "suite"), family=socket.AF_UNIX) as server:
            restarter = threading.Thread(target=self.restart_on_request, args=[server])
            restarter.start()
            try:
                return self.sh("/usr/bin/python3", "-Bu", HERE / "mosquitto_adapter.py", self.tests / name,
                               cwd=folder, SUITE_SOCKET=str(folder / "suite"))
            finally:
                server.shutdown(socket.SHUT_RDWR)
                restarter.join()

    def restart_on_request(self, server):
        """A test asks for a broker with no data, or with what it has stored so far."""
        while True:
            try:
                with server.accept()[0] as test:
                    clears = test.recv(16) == b"clear"
                    if not self.broker.is_alive():
                        continue
                    self.broker.stop(signal.SIGKILL if clears else signal.SIGTERM)
                    if clears:
                        shutil.rmtree(self.broker.data)
                    self.broker.start()
                    test.sendall(b"!")
            except OSError:
                return
