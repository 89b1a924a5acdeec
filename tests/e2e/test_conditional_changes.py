"""If-Match and If-None-Match: a change that was based on an old reading is refused."""
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import unique

POLICY = {"pattern": "^a", "definition": {"max-length": 1}}
GRANT = {"configure": "", "write": "", "read": "", "exchange": "amq.topic"}
# A path in which VHOST and USER exist, a body, and another body.
THINGS = {
    "user": ("users/NEW", {"password": "x", "tags": ""}, {"tags": "management"}),
    "vhost": ("vhosts/NEW", {"description": "a"}, {"description": "b"}),
    "policy": ("policies/VHOST/p", POLICY, POLICY | {"definition": {"max-length": 2}}),
    "operator policy": ("operator-policies/VHOST/p", POLICY, POLICY | {"priority": 1}),
    "permission": ("permissions/VHOST/USER", GRANT, GRANT | {"read": ".*"}),
    "topic permission": ("topic-permissions/VHOST/USER", GRANT, GRANT | {"write": ".*"}),
    "vhost limit": ("vhost-limits/VHOST/max-queues", {"value": 1}, {"value": 2}),
    "user limit": ("user-limits/USER/max-channels", {"value": 1}, {"value": 2}),
    "parameter": ("global-parameters/NEW", {"value": 1}, {"value": 2}),
}


def test_a_new_link_does_not_replace_another(http, vhost):
    def create(component, value):
        return http.request("PUT", "parameters", component, vhost, "a", json={"value": value},
                            headers={"If-None-Match": "*"}).status_code

    shovel = {"src-uri": f"amqp:///{vhost}", "src-queue": "a", "dest-uri": f"amqp:///{vhost}", "dest-queue": "b"}
    assert [create("shovel", shovel), create("federation-upstream", {"uri": "amqp://"}),
            create("shovel", shovel)] == [201, 201, 412]


@pytest.fixture
def user(http):
    name = unique("user")
    http.put("users", name, password="x", tags="")
    yield name
    http.request("DELETE", "users", name)


def version_of(http, path):
    def read(*segments):
        found = http.request("GET", *segments, params={"details": "true"}).json()
        return found[0] if isinstance(found, list) else found

    return read(*path[:2])["versions"][path[2]] if path[0].endswith("limits") else read(*path)["version"]


def if_match(version):
    return {"If-Match": f'"{version}"'}


@pytest.mark.parametrize("thing", THINGS)
def test_a_change_is_refused_unless_the_thing_is_as_it_was_read(http, vhost, user, thing):
    template, first, second = THINGS[thing]
    path = [{"VHOST": vhost, "USER": user, "NEW": unique("new")}.get(part, part) for part in template.split("/")]
    deletion = path + ["amq.topic"] * (thing == "topic permission")

    def put(body, headers):
        return http.request("PUT", *path, json=body, headers=headers)

    assert put(first, {"If-None-Match": "*"}).ok
    assert put(second, {"If-None-Match": "*"}).status_code == 412
    old = version_of(http, path)
    assert put(second, if_match(old)).ok
    new = version_of(http, path)

    stale = put(first, if_match(old))
    assert stale.status_code == 412 and "has been changed" in stale.json()["reason"]
    assert http.request("DELETE", *deletion, headers=if_match(old)).status_code == 412
    assert version_of(http, path) == new

    assert http.request("DELETE", *deletion, headers=if_match(new)).ok
    late = put(first, if_match(new))
    assert late.status_code == 412 and "has been deleted" in late.json()["reason"]
    assert put(first, {"If-Match": "*"}).status_code == 404


@pytest.mark.parametrize("headers", [{"If-Match": "7"}, {"If-Match": '"0000000000000000"'}, {"If-None-Match": '"x"'},
                                     {"If-Match": "*", "If-None-Match": "*"}])
def test_a_condition_that_is_not_understood_is_not_ignored(http, vhost, headers):
    assert http.request("PUT", "policies", vhost, "p", json=POLICY, headers=headers).status_code == 400
    assert http.get("policies", vhost) == []


def test_of_edits_that_race_through_different_nodes_one_wins_whole(cluster):
    path = ["users", unique("user")]
    cluster[0].http.put(*path, password="x", tags="")
    with ThreadPoolExecutor(6) as pool:
        for round_ in range(5):
            headers = if_match(version_of(cluster[0].http, path))

            def edit(n):
                body = {"tags": f"t{n}", "limits": {"max-channels": n}}
                return cluster[n % 3].http.request("PUT", *path, json=body, headers=headers).status_code

            numbers = range(6 * round_, 6 * round_ + 6)
            statuses = list(pool.map(edit, numbers))
            assert sorted(statuses) == [204] + [412] * 5
            winner, stored = numbers[statuses.index(204)], cluster[1].http.get(*path)
            assert (stored["tags"], stored["limits"]) == ([f"t{winner}"], {"max-channels": winner})
    cluster[0].http.call("DELETE", *path)
