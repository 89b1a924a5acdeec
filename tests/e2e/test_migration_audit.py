"""The audit trail names the operator for all that a migration changes."""
import json

import test_migration
from support import eventually

old, new = test_migration.old, test_migration.new


def test_imports_and_links_are_recorded_as_the_operators(old, new):
    def trail(**filters):
        return new.http.call("GET", "audit", params={"vhost": old.vhost} | filters)

    old.filled("classic", 1)
    new.http.call("POST", "migration", json={"from": old.url, "vhost": old.vhost})
    later = old.filled("classic", 1)
    eventually(lambda: bool(trail(name=later, action="parameter.set")))
    assert [record["reason"] for record in trail(name=later, action="queue.created")] == ["migration"]
    assert {record["user"] for record in trail()} == {"guest"}
    assert "s3cr" not in json.dumps(new.http.get("audit"))
