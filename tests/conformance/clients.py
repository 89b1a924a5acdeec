"""How to install and run each client's own tests."""
import os
import shutil
import socketserver
import threading
import zlib

import debian
from mosquitto import Mosquitto
from suite import HERE, PASS, Suite, one_line, printed_results


class Go(Suite):
    """The integration tests of amqp091-go, the RabbitMQ team's Go client."""

    def install(self):
        debian.install("golang-go", "golang-uber-goleak-dev")
        self.source = debian.source("golang-github-rabbitmq-amqp091-go", "1.10.0", "trixie")
        self.binary = debian.cached("amqp091-go-1.10.0-tests", self.build) / "tests"

    def build(self, folder):
        package = folder / "src/github.com/rabbitmq/amqp091-go"
        shutil.copytree(self.source, package)
        # Unless the server is called RabbitMQ, some tests would pass without doing anything.
        tests = package / "integration_test.go"
        tests.write_text(tests.read_text().replace(' == "RabbitMQ" {', ' != "" {'))
        env = {"GO111MODULE": "off", "GOPATH": f"{folder}:/usr/share/gocode", "PWD": str(package)}
        debian.must("/usr/bin/go", "test", "-c", "-vet=off", "-tags", "integration", "-o", folder / "tests",
                    cwd=package, env=os.environ | env)

    def run(self, group, tests):
        output = self.sh(self.binary, "-test.v", "-test.timeout=40s", f"-test.run=^{group}$",
                         AMQP_URL="amqp://guest:guest@127.0.0.1:5672/", RABBITMQ_RABBITMQCTL_PATH="rabbitmqctl")
        return {"": PASS if f"--- PASS: {group} " in output else one_line(output.partition("\n")[2])}


class Pika(Suite):
    """The acceptance tests of pika (Python): the blocking adapter and four asynchronous ones."""

    def install(self):
        debian.install("python3-pytest", "python3-pytest-timeout", "python3-tornado", "python3-gevent")
        self.source = debian.source("python-pika", "1.3.2", "trixie")

    def run(self, group, tests):
        return printed_results(self.sh(
            "/usr/bin/python3", "-B", "-m", "pytest", "-sq", "--tb=short", "--timeout=30", "-pno:cacheprovider",
            "-ppytest_timeout", "-ppytest_results", *(f"tests/acceptance/{group}::{test}" for test in tests),
            cwd=self.source, PYTHONPATH=str(HERE), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"))


class Java(Suite):
    """The tests of RabbitMQ's Java client, the fullest statement of how that broker behaves."""

    JARS = ":".join(f"/usr/share/java/{jar}.jar" for jar in
                    ("amqp-client", "junit4", "hamcrest", "slf4j-api", "slf4j-nop"))
    PACKAGE = "com.rabbitmq.client.test"
    SECONDS_PER_TEST = 90
    # Metrics needs Awaitility, which Debian lacks, and the rest are lists of the other classes.
    NOT_COMPILED = {"Metrics", "HATests", "FunctionalTests", "ServerTests"}
    # What stands in for the targets of RabbitMQ's Makefile that raise and clear alarms.
    ALARMS = {"set-resource-alarm SOURCE=memory": "set_vm_memory_high_watermark 0.000000001",
              "clear-resource-alarm SOURCE=memory": "set_vm_memory_high_watermark 0.4",
              "set-resource-alarm SOURCE=disk": "set_disk_free_limit 1000000GB",
              "clear-resource-alarm SOURCE=disk": "set_disk_free_limit 50MB"}
    ASK = ('import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect("make.socket"); '
           's.sendall(" ".join(sys.argv[1:]).encode() + b"\\n"); sys.exit(s.recv(1) != b"0")')

    def install(self):
        debian.install("default-jdk-headless", "librabbitmq-client-java", "junit4", "libhamcrest-java",
                       "libslf4j-java")
        self.source = debian.source("rabbitmq-java-client", "5.0.0", "bookworm") / "src/test/java"
        version = zlib.crc32((HERE / "RunJUnit.java").read_bytes())
        self.classes = debian.cached(f"rabbitmq-java-client-classes-{version:x}", self.build)

    def build(self, folder):
        files = [file for kind in ("functional", "server")
                 for file in (self.source / self.PACKAGE.replace(".", "/") / kind).glob("*.java")
                 if file.stem not in self.NOT_COMPILED]
        stub = folder / "HATests.java"  # other tests read its flag
        stub.write_text(f"package {self.PACKAGE}.server; "
                        "public class HATests { public static boolean HA_TESTS_RUNNING; }")
        debian.must("javac", "-encoding", "UTF-8", "-d", folder, "-cp", self.JARS, "-sourcepath", self.source,
                    stub, HERE / "RunJUnit.java", *files)

    def make(self, targets):
        """The tests run `make` to stop and start the broker, and to raise alarms."""
        if "stop-rabbit-on-node" in targets:
            self.broker.stop()
        if "start-rabbit-on-node" in targets:
            self.broker.start()
        for target, command in self.ALARMS.items():
            if target in targets:
                self.sh("rabbitmqctl", *command.split())

    def set_up(self):
        suite = self

        class Make(socketserver.StreamRequestHandler):
            def handle(self):
                suite.make(self.rfile.readline().decode())
                self.wfile.write(b"0")

        server = socketserver.UnixStreamServer(str(self.scratch / "make.socket"), Make)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.script("make", f"exec /usr/bin/python3 -c '{self.ASK}' \"$@\"")
        # Version 5.0.0 predates the header line of rabbitmqctl's tables.
        self.script("old-rabbitmqctl", 'case $3 in list_*) set -- "$@" --no-table-headers;; esac\n'
                                       'exec rabbitmqctl "$@"')

    def run(self, group, tests):
        return printed_results(self.sh(
            "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{self.classes}:{self.JARS}",
            "-Drabbitmqctl.bin=old-rabbitmqctl", f"-Dmake.bin={self.scratch}/make",
            "RunJUnit", str(self.SECONDS_PER_TEST), f"{self.PACKAGE}.{group}", *tests))


SUITES = {"go": Go, "mosquitto": Mosquitto, "pika": Pika, "java": Java, "java-server": Java, "java-recovery": Java}
