"""default_users, default_policies and default_limits: what every new vhost starts with."""
import pytest

DEFAULTS = {
    "default_users.ops.password": "hidden", "default_users.ops.tags": "monitoring", "default_users.ops.write": "^$",
    "default_policies.operator.cap.vhost_pattern": "^shop", "default_policies.operator.cap.max_length": 5,
    "default_policies.operator.cap.message_ttl": "1m30s", "default_policies.operator.cap.apply_to": "queues",
    "default_limits.vhosts.1.pattern": "^shop", "default_limits.vhosts.1.max_queues": 3,
    "default_limits.vhosts.2.max_connections": 9,
}


def test_each_new_vhost_gets_the_defaults_that_match_it(start_broker):
    broker = start_broker(DEFAULTS)
    http = broker.http
    broker.connect("/", ("ops", "hidden"))
    http.put("users", "ops", password="changed")
    http.put("vhosts", "shop-1")
    http.post("definitions", vhosts=[{"name": "shop-2"}])
    for vhost in "shop-1", "shop-2":
        broker.connect(vhost, ("ops", "changed"))
        assert http.get("permissions", vhost, "ops").items() >= {"write": "^$", "read": ".*"}.items()
    assert {row["vhost"]: row["value"] for row in http.get("vhost-limits")} == {
        "/": {"max-connections": 9}, "shop-1": {"max-queues": 3}, "shop-2": {"max-queues": 3}}
    assert {row["vhost"]: row["definition"] for row in http.get("operator-policies")} == dict.fromkeys(
        ["shop-1", "shop-2"], {"max-length": 5, "message-ttl": 90000})
    http.request("DELETE", "operator-policies", "shop-1", "cap")
    http.put("vhosts", "shop-1", description="not new")
    assert http.get("operator-policies", "shop-1") == []
    assert "hidden\n" not in broker.log() and "= hidden" not in broker.ctl("environment")


def test_a_user_of_the_imported_file_keeps_its_password(new_broker):
    broker = new_broker(DEFAULTS | {"load_definitions": "a.json"})
    (broker.directory / "a.json").write_text(
        '{"users": [{"name": "ops", "password": "own"}], "vhosts": [{"name": "a"}]}')
    broker.start().connect("a", ("ops", "own"))


@pytest.mark.parametrize("key, value, complaint", [
    ("default_users.a.pasword", "x", "is not supported"), ("default_users.a.read", "(", "not a regular expression"),
    ("default_policies.operator.a.expires", "1x", "not a time"), ("default_policies.operator.a.expires", "0", "'a'"),
    ("default_limits.vhosts.a.max_queues", "many", "not a whole number")])
def test_a_default_that_cannot_be_applied_stops_the_start(new_broker, key, value, complaint):
    assert complaint in new_broker({key: value}).fail_to_start()
