"""Definitions that were accepted once are kept, whatever limits or libraries have changed since."""
import subprocess

import pytest

from support import closes_channel

STRICTER_PCRE2 = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
typedef void *compile(const char *, size_t, unsigned, int *, size_t *, void *);
void *pcre2_compile_8(const char *text, size_t len, unsigned options, int *problem, size_t *offset, void *context) {
    compile *real = (compile *)dlsym(RTLD_NEXT, "pcre2_compile_8");
    int refuses = memmem(text, len, "dated", 5) != NULL;
    return real(refuses ? "(" : text, refuses ? 1 : len, options, problem, offset, context);
}
"""


@pytest.mark.parametrize("at_start", [False, True])
def test_an_export_is_restored_beyond_the_limits_of_the_cluster(start_broker, tmp_path, at_start):
    original = start_broker()
    client = original.connect()
    queues = sorted(client.queue() for _ in range(3))
    original.http.put("exchanges", "/", "events", type="topic", durable=True)
    path = tmp_path / "definitions.json"
    path.write_bytes(original.http.request("GET", "definitions").content)
    copy = start_broker({"cluster_queue_limit": 1, "cluster_exchange_limit": 7,
                         "load_definitions": path if at_start else None})
    if not at_start:
        copy.http.call("POST", "definitions", data=path.read_bytes())
    restored = copy.http.get("definitions")
    assert sorted(row["name"] for row in restored["queues"]) == queues
    assert [row["name"] for row in restored["exchanges"]] == ["events"]
    with closes_channel(406, "* queue limit in cluster (1) is reached"):
        copy.connect().queue()


def test_the_doctor_names_stored_patterns_that_no_longer_compile(start_broker, tmp_path):
    def unusable():
        return sorted(found["message"].split(" of ")[1].split(" in ")[0]
                      for found in broker.http.get("doctor")["findings"] if found["kind"] == "unusable_pattern")

    library = tmp_path / "stricter.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=STRICTER_PCRE2, text=True, check=True)
    broker = start_broker()
    broker.http.put("policies", "/", "old", pattern="^dated", definition={"max-length": 1})
    broker.http.put("users", "app", password="secret", tags="")
    broker.http.put("permissions", "/", "app", configure="^dated", write=".*", read=".*")
    assert unusable() == []
    broker.env = broker.env | {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    broker.restart()
    assert unusable() == ["policy 'old'", "user 'app'"]
    broker.http.put("policies", "/", "old", pattern="^new", definition={"max-length": 1})
    assert unusable() == ["user 'app'"]
