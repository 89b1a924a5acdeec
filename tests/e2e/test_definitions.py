"""Exporting, importing and loading definitions.

definitions/rabbitmq-4.json was exported by RabbitMQ 4.2.5. rabbitmq-3.json holds the same things in
the forms that 3.x writes, with mirroring and a plugin's parameter added.
"""
import json
from pathlib import Path

import pytest

from support import bodies, eventually

SAMPLES = Path(__file__).parent / "definitions"
OLD, NEW = SAMPLES / "rabbitmq-3.json", SAMPLES / "rabbitmq-4.json"
SECTIONS = ["users", "vhosts", "permissions", "topic_permissions", "parameters", "global_parameters", "policies",
            "queues", "exchanges", "bindings"]


@pytest.fixture
def http(broker):
    yield broker.http
    for path in ["vhosts/shop", "users/shop-app", "users/shop-ops", "users/shop-old", "global-parameters/shop-owner"]:
        broker.http.request("DELETE", *path.split("/"))


def shop(document):
    """The shop's part of a document, in a form that compares."""
    def rows(section):
        ours = [row for row in document[section] if row.get("vhost", row.get("name")).startswith("shop")]
        same = [{key: value for key, value in row.items() if key != "default_queue_type"} for row in ours]
        return sorted(json.dumps(row, sort_keys=True) for row in same)

    return {section: rows(section) for section in SECTIONS}


def send(http, text, *path):
    return http.request("POST", "definitions", *path, data=text)


@pytest.mark.parametrize("sample", [OLD, NEW], ids=["3.x", "4.x"])
def test_a_file_from_rabbitmq_exports_again_as_rabbitmq_4_does(http, sample):
    assert send(http, sample.read_bytes()).ok
    expected = json.loads(NEW.read_text())
    if sample == OLD:  # RabbitMQ 4 fills in a type, and lets the importer in, although the file says neither
        expected["permissions"] = [row for row in expected["permissions"] if row["user"] != "guest"]
        expected["parameters"] += [row for row in json.loads(OLD.read_text())["parameters"] if row["name"] == "hq"]
        for vhost in expected["vhosts"]:
            del vhost["metadata"]["default_queue_type"]
    assert shop(http.get("definitions")) == shop(expected)


def test_imported_users_log_in_and_imported_routes_work(broker, http):
    assert send(http, OLD.read_bytes()).ok
    for user in ["shop-app", "shop-ops", "shop-old"]:
        client = broker.connect("shop", (user, "sesame"))
        client.publish("order.placed", user, exchange="events")
        assert bodies([client.get("orders", auto_ack=True)]) == [user]
        client.close()


def test_an_import_says_what_it_skipped(http):
    report = send(http, OLD.read_bytes()).json()
    assert report["differing"] == []
    assert [sentence.split(", as ")[0] for sentence in report["skipped"]] == [
        "policy 'ha' in vhost 'shop': 'ha-mode' was left out",
        "policy 'ha' in vhost 'shop': 'ha-sync-mode' was left out",
        "policy 'ha' in vhost 'shop': skipped",
        "policy 'mail' in vhost 'shop': 'ha-mode' was left out",
        "policy 'mail' in vhost 'shop': 'ha-params' was left out",
        "binding to 'amq.gen-3k9d' in vhost 'shop': skipped",
    ]


def test_an_import_says_what_differs_and_keeps_existing_queues(http):
    assert [send(http, NEW.read_bytes()).status_code for _ in range(2)] == [204, 204]
    assert send(http, OLD.read_bytes()).json()["differing"] == []
    changed = NEW.read_text().replace('"x-max-priority": 5', '"x-max-priority": 9').replace("60000", "1000")
    assert send(http, changed.replace('"topic"', '"direct"').encode()).json()["differing"] == [
        "policy 'mail' in vhost 'shop': differed from the file, and was replaced",
        "exchange 'events' in vhost 'shop': differs from the file, and was kept as it is",
        "queue 'mail' in vhost 'shop': differs from the file, and was kept as it is",
    ]
    mail = http.get("queues", "shop", "mail")
    assert (mail["arguments"]["x-max-priority"], mail["effective_policy_definition"]["message-ttl"]) == (5, 1000)


@pytest.mark.parametrize("section, entry, cause", [
    ("users", {"name": "shop-x", "password_hash": "not-base64"}, "'password_hash' must be base64"),
    ("permissions", {"user": "nobody", "vhost": "shop", "configure": "", "write": "", "read": ""}, "nobody"),
    ("policies", {"vhost": "shop", "name": "p", "pattern": "(", "definition": {"max-length": 1}}, "("),
    ("exchanges", {"vhost": "shop", "name": "x", "type": "x-unheard-of"}, "x-unheard-of"),
    ("queues", {"vhost": "elsewhere", "name": "q"}, "elsewhere"),
    ("queues", {"vhost": "shop", "name": "q", "arguments": {"x-message-ttl": "soon"}}, "x-message-ttl"),
    ("queues", {"vhost": "shop", "name": "q" * 256}, "255 bytes"),
    ("queues", "q", "object"),
    ("bindings", {"vhost": "shop", "source": "", "destination": "mail", "destination_type": "queue"}, "default"),
    ("bindings", {"vhost": "SHOP", "source": "events", "destination": "mail", "destination_type": "queue"}, "SHOP"),
])
def test_one_bad_entry_is_named_and_nothing_is_imported(http, section, entry, cause):
    document = json.loads(NEW.read_text())
    document[section].append(entry)
    response = send(http, json.dumps(document))
    reason = response.json()["reason"]
    assert response.status_code == 400
    assert f"entry {len(document[section])} of '{section}'" in reason and cause in reason.split("): ", 1)[1]
    assert not any(shop(http.get("definitions")).values())


def test_a_binding_to_a_missing_queue_is_a_mistake_unless_a_broker_wrote_the_file(http, vhost):
    binding = {"vhost": vhost, "source": "amq.direct", "destination": "private", "destination_type": "queue"}
    assert send(http, json.dumps({"bindings": [binding]})).status_code == 400
    assert len(send(http, json.dumps({"rabbitmq_version": "3.13.7", "bindings": [binding]})).json()["skipped"]) == 1


def test_sections_that_are_not_read_are_named(http, vhost):
    assert http.post("definitions", queue=[{"name": "q"}], queues=[], plugins=[])["skipped"] == [
        "section 'queue': skipped, as a definitions file has none such"]
    assert http.post("definitions", vhost, users=[{"name": "shop-app"}])["skipped"] == [
        "section 'users': skipped, as a vhost has none such"]


def test_bad_json_is_reported_by_line_and_column(http):
    response = send(http, '{\n  "users": [],\n  "queues": [,]\n}')
    assert response.status_code == 400
    assert "line 3, column 14" in response.json()["reason"]


def test_a_file_saved_on_windows_or_sent_as_a_form_reads_like_a_clean_one(http):
    saved = b"\xef\xbb\xbf" + NEW.read_bytes().replace(b"\n", b"\r\n") + b"\r\n\r\n"
    assert http.request("POST", "definitions", files={"file": ("definitions.json", saved)}).status_code == 204
    assert shop(http.get("definitions")) == shop(json.loads(NEW.read_text()))


def test_whole_numbers_that_a_tool_wrote_with_a_point_read_like_integers(http):
    document = json.loads(NEW.read_text())
    saved = json.loads(NEW.read_text(), parse_int=float) | {"bindings": document["bindings"]}  # these match by type
    assert send(http, json.dumps(saved)).status_code == 204
    assert shop(http.get("definitions")) == shop(document)


def test_one_vhost_copies_into_another(http, vhost):
    assert send(http, NEW.read_bytes()).ok
    original = http.get("definitions", "shop")
    http.post("definitions", vhost, **original)
    copy = http.get("definitions", vhost)
    for section in ["parameters", "policies", "queues", "exchanges", "bindings"]:
        assert copy[section] == original[section] != []


def test_exclusive_queues_and_their_bindings_are_not_exported(connect, http, vhost):
    client = connect(vhost=vhost)
    client.channel.queue_bind(client.queue(None, durable=False, exclusive=True), "amq.fanout")
    exported = http.get("definitions", vhost)
    assert (exported["queues"], exported["bindings"]) == ([], [])


def test_a_directory_is_loaded_as_one_document_before_clients_can_connect(start_broker, tmp_path):
    document = json.loads(OLD.read_text())
    (tmp_path / "a.json").write_text(json.dumps({"bindings": document.pop("bindings")}))
    (tmp_path / "b.json").write_text(json.dumps(document))
    (tmp_path / "notes.txt").write_text("not JSON")
    broker = start_broker({"load_definitions": tmp_path})
    assert broker.connect("shop", ("shop-app", "sesame")).has_queue("orders")
    assert "'ha-mode' was left out" in broker.log()
    assert broker.restart().connect("shop", ("shop-app", "sesame")).has_queue("orders")


@pytest.mark.parametrize("text, cause", [(None, "No such file"), ("{\n]", "line 2, column 1"),
                                         ('{"queues": [{"name": "q", "vhost": "v"}]}', "entry 1 of 'queues'")])
def test_a_file_that_cannot_be_loaded_stops_the_start(new_broker, tmp_path, text, cause):
    path = tmp_path / "definitions.json"
    if text:
        path.write_text(text)
    said = new_broker({"load_definitions": path}).fail_to_start()
    assert str(path) in said and cause.lower() in said.lower()


def binding(source, destination, kind="queue"):
    return {"source": source, "destination": destination, "destination_type": kind}


def test_bindings_of_what_rabbitmq_does_not_export_are_skipped_and_named(http, vhost):
    kept = [binding("amq.topic", "q"), binding("x", "q")]
    orphans = [binding("internal", "q"), binding("x", "internal", "exchange"), binding("amq.rabbitmq.event", "q")]
    document = {"queues": [{"name": "q"}], "exchanges": [{"name": "x"}], "bindings": kept + orphans}
    refused = http.request("POST", "definitions", vhost, json=document)
    assert "entry 3 of 'bindings' (binding to 'q' in vhost" in refused.json()["reason"]
    skipped = http.post("definitions", vhost, rabbitmq_version="4.2.5", **document)["skipped"]
    assert [sentence.split("there is ")[1] for sentence in skipped] == [
        "no exchange 'internal'", "no such exchange", "no exchange 'amq.rabbitmq.event'"]
    assert sorted(row["source"] for row in http.get("bindings", vhost)) == ["", "amq.topic", "x"]


def test_a_setting_that_asks_for_what_coney_lacks_is_kept_and_warned_of(broker, connect, http, vhost):
    key, warning = "consumer-disconnected-timeout", "consumer-disconnected-timeout has no effect"
    arguments = {"x-queue-type": "quorum", f"x-{key}": 60000}
    connect(vhost=vhost).queue("quorum", arguments, name="declared")
    [sentence] = http.post("definitions", vhost, queues=[{"name": "imported", "arguments": arguments}])["skipped"]
    http.put("queues", vhost, "matched", durable=True, arguments={"x-queue-type": "quorum"})
    http.put("policies", vhost, "patient", pattern="^matched$", definition={key: 60000})
    assert warning in sentence
    for name in ["declared", "imported", "patient"]:
        eventually(lambda: f"'{name}' in vhost '{vhost}': {warning}" in broker.log())
    assert sorted(found["queue"] for found in http.get("doctor", vhost)["findings"] if warning in found["message"]) == [
        "declared", "imported", "matched"]


def test_definitions_are_also_served_under_their_old_name(http):
    assert http.get("all-configuration")["users"] == http.get("definitions")["users"]
