"""Each of RabbitMQ's metrics is either served, or listed as absent in docs/compatibility.md."""
import re
from fnmatch import fnmatchcase

from harness import ROOT
from support import dead_letters_to, eventually
from test_metrics import fetch

FAMILIES = "?family=vhost_status&family=exchange_names&family=exchange_bindings&family=exchange_metrics"


def test_the_manual_lists_exactly_the_metrics_that_are_absent(start_broker):
    broker = start_broker()
    client = broker.connect()
    dead = client.queue()
    queue = client.queue("quorum", dead_letters_to(dead))
    client.channel.queue_bind(queue, "amq.direct", "key")
    client.publish("key", "first", "second", exchange="amq.direct", timestamp=1)
    client.consume(queue, prefetch=1).next().reject(requeue=False)

    theirs = set((ROOT / "tests/e2e/rabbitmq_metrics.txt").read_text().partition("\n")[2].split())
    section = (ROOT / "docs/compatibility.md").read_text().partition("## Metrics")[2].partition("\n## ")[0]
    patterns = [name for row in re.findall(r"^\| (`[^|]+)", section, re.MULTILINE)
                for name in re.findall("`(.+?)`", row)]

    def absent():
        text = "".join(fetch(broker, path) for path in ("", "/per-object", "/detailed" + FAMILIES))
        served = re.findall(r"^# TYPE rabbitmq_(?:detailed_|cluster_)?(\w+)", text, re.MULTILINE)
        return theirs - set(served)

    eventually(absent, {name for name in theirs if any(fnmatchcase(name, pattern) for pattern in patterns)})
