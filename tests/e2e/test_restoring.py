"""An export restores what was there, and an import tells all that it changed."""
import base64
import hashlib
import json
import random
import struct
from contextlib import closing

import pytest
from pika import spec

from harness import GUEST
from support import closes_channel, unique
from wire import METHOD, Wire, frame, publish

EVERYTHING = dict.fromkeys(["configure", "write", "read"], ".*")


def short(data):
    return bytes([len(data)]) + data


def long(data):
    return struct.pack(">I", len(data)) + data


def table(fields):
    return long(b"".join(short(name) + value for name, value in fields))


# Field values as they are on the wire. Several look the same in JSON.
VALUES = [
    b"t\1", b"b\7", b"I\0\0\0\7", b"l" + struct.pack(">q", 2**62 + 1), b"T" + struct.pack(">Q", 7),
    b"T" + b"\xff" * 8, b"D\0\0\0\0\7", b"D\2\0\0\2\xbc", b"d" + struct.pack(">d", 7), b"f" + struct.pack(">f", 0.1),
    b"d" + struct.pack(">d", float("inf")), b"S" + long(b"Infinity"), b"S" + long("é\0".encode()),
    b"S" + long(b"\xff"), b"x" + long(b"\xfe\0"), b"x" + long(b"text"), b"V", b"A" + long(b""),
    b"A" + long(b"I\0\0\0\7"), b"A" + long(b"l" + struct.pack(">q", 7)), b"F" + table([]),
    b"F" + table([(b"z", b"b\1"), (b"a", b"T" + struct.pack(">Q", 7))]),
]
HEADERS = [b"h", b"h", b"", b"\xff", b"a\0b"]
KEYS = [b"a", b"a.b", b"#", b"", b"k" * 255, "é".encode()]


class Topology(Wire):
    def request(self, method, arguments, reply):
        self.write(frame(METHOD, 1, struct.pack(">IH", method.INDEX, 0) + arguments))
        self.expect(reply)

    def declare(self, queue, fields):
        self.request(spec.Queue.Declare, short(queue) + b"\2" + table(fields), spec.Queue.DeclareOk)

    def bind(self, queue, exchange, key, fields):
        self.request(spec.Queue.Bind, short(queue) + short(exchange) + short(key) + b"\0" + table(fields),
                     spec.Queue.BindOk)

    def routes(self, queues, probes):
        """For each probe, how many copies each queue gets."""
        self.call(1, spec.Confirm.Select(), spec.Confirm.SelectOk)
        reached = []
        for exchange, key, fields in probes:
            self.write(publish(1, key, b"probe", b"\x20\0" + table(fields), exchange=exchange))
            self.expect(spec.Basic.Ack)
            reached.append([self.call(1, spec.Queue.Purge(queue=queue), spec.Queue.PurgeOk).message_count
                            for queue in queues])
        return reached


def draw_access(draw, http, vhost):
    http.put("vhosts", vhost, description=draw.choice(["", "a\nshop"]), tags=draw.choice(["", "x,y"]),
             tracing=draw.random() < 0.5, default_queue_type=draw.choice([None, "classic", "quorum"]),
             protected_from_deletion=draw.random() < 0.5)
    user = f"user of {vhost}"
    http.put("users", user, password="secret", tags=draw.choice(["", "management", "monitoring,own"]))
    http.put("user-limits", user, "max-channels", value=draw.choice([-1, 0, 5]))
    http.put("permissions", vhost, user, configure="", write=draw.choice(["^a", r"[\w.]"]), read=".*")
    http.put("topic-permissions", vhost, user, exchange=draw.choice(["amq.topic", "gone"]), write="{username}", read="")
    http.put("policies", vhost, "cap", pattern=draw.choice(["", "^q[12]"]), definition={"max-length": 9}, priority=3)
    http.put("operator-policies", vhost, "ttl", pattern="q", definition={"message-ttl": 10**6})
    http.put("global-parameters", vhost, value=draw.choice([{"a": [1, 2.5]}, "text", 0]))


def draw_topology(draw, wire, queues):
    """Returns messages that tell whether it routes as it did."""
    probes = []
    for kind in ["headers", "direct", "topic", "x-consistent-hash"]:
        wire.call(1, spec.Exchange.Declare(exchange=kind, type=kind, durable=True), spec.Exchange.DeclareOk)
    for queue in draw.sample(queues, len(queues)):
        wire.declare(queue, [(b"note", draw.choice(VALUES))])
        wire.bind(queue, b"x-consistent-hash", b"%d" % draw.randint(1, 9), [])
        probes += [("x-consistent-hash", b"%d" % draw.getrandbits(32), [])]
        exchange, key = draw.choice(["direct", "topic"]), draw.choice(KEYS)
        wire.bind(queue, exchange.encode(), key, [])
        probes += [(exchange, key, [])]
    for value in VALUES:
        fields = [(draw.choice(HEADERS), each) for each in [value] + draw.sample(VALUES, draw.choice([0, 0, 1]))]
        rule = draw.choice([[], [(b"x-match", b"S" + long(b"any"))]])
        wire.bind(draw.choice(queues), b"headers", b"", fields + rule)
        probes += [("headers", b"", fields)]
    return probes


def comparable(document):
    return {key: sorted(json.dumps(row, sort_keys=True) for row in value) if isinstance(value, list) else value
            for key, value in document.items()}


@pytest.mark.parametrize("seed", range(4))
def test_an_export_imported_into_an_empty_broker_exports_and_routes_the_same(start_broker, tmp_path, seed):
    draw, queues = random.Random(seed), [b"q%d" % number for number in range(5)]
    original, probes = start_broker(), {}
    for vhost in ["shop", "é/2"]:
        draw_access(draw, original.http, vhost)
        with closing(Topology(original).open(vhost)) as wire:
            probes[vhost] = draw_topology(draw, wire, queues)
        original.http.put("vhost-limits", vhost, "max-queues", value=draw.choice([-1, 0, 3]))
    lasting = original.connect().channel
    lasting.queue_bind(lasting.queue_declare("", durable=True).method.queue, "amq.fanout")
    original.http.put("vhosts", "closed")
    original.http.call("DELETE", "permissions", "closed", "guest")
    path = tmp_path / "definitions.json"
    path.write_bytes(original.http.request("GET", "definitions").content)

    at_start = seed % 2 == 1
    copy = start_broker({"default_queue_type": draw.choice(["classic", "quorum"]),
                         "load_definitions": path if at_start else None})
    if not at_start:
        copy.http.call("POST", "definitions", data=path.read_bytes())
    copy.restart()
    assert comparable(copy.http.get("definitions")) == comparable(json.loads(path.read_bytes()))
    for vhost, messages in probes.items():
        with closing(Topology(original).open(vhost)) as before, closing(Topology(copy).open(vhost)) as after:
            expected = before.routes(queues, messages)
            assert after.routes(queues, messages) == expected
        assert sum(map(any, expected)) > len(messages) * 0.8
    assert not (copy.http.call("POST", "definitions", data=path.read_bytes()) or {}).get("differing")


def test_an_edit_of_the_json_wins_over_the_encoding_beside_it(broker, http, vhost):
    stamp = (b"at", b"T" + struct.pack(">Q", 7))
    with closing(Topology(broker).open(vhost)) as wire:
        wire.declare(b"q", [])
        wire.bind(b"q", b"amq.match", b"", [stamp, (b"size", b"b\1")])
        [binding] = http.get("definitions", vhost)["bindings"]
        http.post("definitions", vhost, bindings=[binding | {"source": "amq.headers",
                                                             "arguments": {"at": 7.0, "size": 2}}])
        probes = [("amq.headers", b"", [stamp, (b"size", size)]) for size in [b"b\1", b"b\2"]]
        assert wire.routes([b"q"], probes) == [[0], [1]]
    refused = http.request("POST", "definitions", vhost, json={"bindings": [binding | {"amqp_arguments": "AWE="}]})
    assert "'amqp_arguments' must be an AMQP table" in refused.json()["reason"]


def test_a_vhost_with_no_default_type_follows_the_broker_that_imports_it(start_broker, http, vhost):
    copy = start_broker({"default_queue_type": "quorum"}).http
    entry = next(row for row in http.get("definitions")["vhosts"] if row["name"] == vhost)
    copy.post("definitions", vhosts=[entry])
    assert copy.get("vhosts", vhost)["default_queue_type"] == "quorum"
    single = http.get("definitions", vhost) | {"metadata": {"default_queue_type": "classic"}}
    assert copy.post("definitions", vhost, **single)["differing"] == [
        f"vhost '{vhost}': 'default_queue_type' differs from the file, and was kept as it is"]
    assert copy.post("definitions", vhosts=[{"name": vhost, "default_queue_type": "classic"}])["differing"] == [
        f"vhost '{vhost}': the default queue type quorum was replaced by classic"]


def test_the_export_of_one_vhost_brings_that_vhost_back(http, vhost):
    http.put("vhosts", vhost, description="shop", tags="a", default_queue_type="quorum", tracing=True)
    http.put("queues", vhost, "q", durable=True)
    http.put("vhost-limits", vhost, "max-queues", value=0)
    exported = http.get("definitions", vhost)
    http.call("DELETE", "vhosts", vhost)
    assert http.post("definitions", **exported) is None
    assert http.get("definitions", vhost) == exported
    assert http.get("vhosts", vhost)["tracing"]
    merged = http.request("POST", "definitions", vhost, json=http.get("definitions"))
    assert "holds several vhosts" in merged.json()["reason"]


@pytest.mark.parametrize("section, granted", [({}, [GUEST[0]]), ({"permissions": []}, [])])
def test_the_importer_gains_a_new_vhost_only_if_the_file_lists_no_permissions(http, vhost, section, granted):
    http.call("DELETE", "vhosts", vhost)
    http.post("definitions", vhosts=[{"name": vhost}], **section)
    assert [row["user"] for row in http.get("vhosts", vhost, "permissions")] == granted


def test_a_limit_that_the_file_does_not_set_holds_for_its_queues(http, vhost):
    http.put("vhost-limits", vhost, "max-queues", value=1)
    refused = http.request("POST", "definitions", vhost, json={"queues": [{"name": "a"}, {"name": "b"}]})
    assert "queue limit in vhost" in refused.json()["reason"]


@pytest.fixture
def user(http):
    name = unique("user")
    yield name
    http.request("DELETE", "users", name)


def test_an_import_names_each_limit_and_switch_that_it_changes(http, vhost, user):
    def limits(**values):
        return [{"vhost": vhost, "component": "vhost-limits", "name": "limits", "value": values}]

    assert http.post("definitions", users=[{"name": user, "limits": {"max-channels": 1}}],
                     parameters=limits(**{"max-connections": 2, "max-queues": 3})) is None
    http.put("vhosts", vhost, protected_from_deletion=True)
    report = http.post("definitions", users=[{"name": user, "limits": {"max-channels": 4}}],
                       vhosts=[{"name": vhost, "tracing": True, "protected_from_deletion": False}],
                       parameters=limits(**{"max-queues": 5}))
    assert [sentence.split(": ")[1] for sentence in report["differing"]] == [
        "the limit max-channels of 1 was replaced by 4", "tracing was turned on",
        "protection from deletion was turned off", "the limit max-connections of 2 was removed",
        "the limit max-queues of 3 was replaced by 5"]


@pytest.mark.parametrize("document", [
    {}, {"error": "not_authorized", "reason": "Login failed"}, {"rabbit_version": "4.2.5"}, {"users": None},
    {"definitions": {"queues": []}}, {"data": {"queues": []}, "users": []}])
def test_what_is_no_definitions_file_is_refused(broker, http, vhost, new_broker, tmp_path, document):
    (tmp_path / "good.json").write_text('{"users": []}')
    (path := tmp_path / "saved.json").write_text(json.dumps(document))
    for target in [(), (vhost,)]:
        assert "no definitions file" in http.request("POST", "definitions", *target, json=document).text
    assert broker.try_ctl("import_definitions", path).returncode == 65
    assert f"{path}: this is no definitions file" in new_broker({"load_definitions": tmp_path}).fail_to_start()


def test_an_empty_section_of_one_file_does_not_hide_that_of_another(start_broker, tmp_path):
    (tmp_path / "a.json").write_text('{"vhosts": [{"name": "shop"}]}')
    (tmp_path / "b.json").write_text('{"vhosts": null, "users": []}')
    assert "shop" in start_broker({"load_definitions": tmp_path}).ctl("list_vhosts")


def test_objects_that_rabbitmqctl_wrote_as_pairs_import(http, vhost):
    policy = [["pattern", "^q"], ["definition", [["max-length", 7]]], ["priority", 1], ["apply-to", "queues"]]
    assert http.post("definitions", vhosts=[{"name": vhost, "limits": [["max-queues", 100]]}], parameters=[
        {"vhost": vhost, "component": "operator_policy", "name": "cap", "value": policy}]) is None
    assert http.get("vhost-limits", vhost)[0]["value"] == {"max-queues": 100}
    assert http.get("operator-policies", vhost, "cap")["definition"] == {"max-length": 7}


@pytest.mark.parametrize("algorithm", ["md5", "sha256", "sha512"])
def test_a_user_whose_entry_names_no_algorithm_can_log_in(http, user, algorithm):
    hashed = base64.b64encode(b"salt" + hashlib.new(algorithm, b"saltsecret").digest()).decode()
    http.post("definitions", rabbit_version="3.5.7", users=[{"name": user, "password_hash": hashed,
                                                             "tags": "management"}])
    assert http.request("GET", "whoami", auth=(user, "secret")).status_code == 200


def test_a_policy_that_fits_no_queue_does_not_stop_an_import(http, vhost):
    policy = {"name": "p", "pattern": "", "apply-to": "queues", "definition": {"message-ttl": 1, "max-age": "1h"}}
    [sentence] = http.post("definitions", vhost, policies=[policy], queues=[{"name": "jobs"}])["skipped"]
    assert "applies to nothing" in sentence
    assert http.get("policies", vhost, "p")["definition"] == policy["definition"]
    assert not http.get("queues", vhost, "jobs").get("policy")


def test_a_hyphen_after_a_character_class_is_just_a_hyphen(broker, http, vhost):
    pattern = r"^[\w-.]+$"
    http.put("policies", vhost, "cap", pattern=pattern, definition={"max-length": 5})
    http.put("permissions", vhost, GUEST[0], **dict.fromkeys(EVERYTHING, pattern))
    with closing(broker.connect(vhost)) as client:
        client.queue(name="eu-shop.paid")
        with closes_channel(403, "ACCESS_REFUSED - *"):
            client.queue(name="eu:shop")
    page = http.call("GET", "queues", vhost, params={"page": 1, "use_regex": "true", "name": pattern})
    assert [(row["name"], row["policy"]) for row in page["items"]] == [("eu-shop.paid", "cap")]


def test_a_negative_limit_reads_back_as_it_was_set_until_it_is_cleared(broker, http, vhost, user):
    http.put("users", user, password="secret")
    http.put("permissions", vhost, user, **EVERYTHING)
    for kind, owner in [("vhost-limits", vhost), ("user-limits", user)]:
        http.put(kind, owner, "max-connections", value=-1)
        assert [row["value"] for row in http.get(kind, owner)] == [{"max-connections": -1}]
        broker.connect(vhost, (user, "secret")).close()
        http.call("DELETE", kind, owner, "max-connections")
        assert http.get(kind, owner) == []
