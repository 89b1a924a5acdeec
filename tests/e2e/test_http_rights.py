"""Who may do what over HTTP. The routes are read from the source, so that none can be forgotten."""
import re
from contextlib import ExitStack
from fnmatch import fnmatchcase

import pytest
import requests

from harness import ROOT
from support import TIMEOUT, Api, unique

ROW = re.compile(r'\{HTTP_(\w+),\s*"(/api/[^"]*)",\s*RIGHT_(\w+),')
ROUTES = sorted(row for path in (ROOT / "src/admin").rglob("*.c") for row in ROW.findall(path.read_text()))

LACKING = {  # for each right, the tags that do not give it
    "MANAGEMENT": ["", "impersonator"],
    "OBSERVER": ["", "impersonator"],
    "POLICYMAKER": ["", "management", "monitoring"],
    "MONITORING": ["", "management", "policymaker"],
    "ADMINISTRATOR": ["", "management", "monitoring", "policymaker"],
}

# Stated apart from the source: all that someone other than an administrator may change.
PUBLIC = {"GET /api/login", "POST /api/login/authorization", "POST /api/login/code",
          "POST /api/login", "DELETE /api/login", "GET /api/version", "GET /api/health/checks/is-in-service",
          "GET /api/health/checks/ready-to-serve-clients", "GET /api/health/checks/below-node-connection-limit",
          "GET /api/health/checks/reached-target-cluster-size"}
TENANTS_CHANGE = ["/api/queues/:vhost/:queue*", "/api/exchanges/:vhost/*", "/api/bindings/:vhost/*",
                  "/api/transfers/:vhost/*", "/api/connections/*", "/api/stream/super-streams/:vhost/*",
                  "/api/stream/:vhost/:queue/tracking/*", "/api/stream/connections/:vhost/*"]
POLICYMAKERS_CHANGE = ["/api/policies/:vhost/*", "/api/global-parameters/*", "/api/parameters/*",
                       "/api/shovels/vhost/:vhost/*", "/api/federation-links/vhost/:vhost/*"]
SECRETS = ["/api/users*", "/api/definitions*", "/api/*permissions*", "/api/environment"]


@pytest.fixture
def user(http):
    """Makes a user with some tags, and with permissions in one vhost or none."""
    with ExitStack() as undo:
        def make(tags, vhost=None, pattern=".*"):
            name = unique("user")
            http.put("users", name, password="secret", tags=tags)
            undo.callback(http.request, "DELETE", "users", name)
            if vhost:
                http.put("permissions", vhost, name, configure=pattern, write=pattern, read=pattern)
            return Api(http.url, (name, "secret"))

        yield make


def statuses(url, auth, routes, vhost):
    with requests.Session() as session:
        return {f"{method} {path}": session.request(
            method, url + re.sub(r":\w+", "thing", path.replace(":vhost", vhost)), auth=auth, json={},
            timeout=TIMEOUT).status_code for method, path, _ in routes}


def matches(path, patterns):
    return any(fnmatchcase(path, pattern) for pattern in patterns)


def test_the_table_of_routes_gives_away_no_more_than_intended():
    assert len(ROUTES) > 130
    for method, path, right in ROUTES:
        if right == "PUBLIC":
            assert f"{method} {path}" in PUBLIC
        elif right != "ADMINISTRATOR":
            assert not matches(path, SECRETS), path
            may_change = {"MANAGEMENT": TENANTS_CHANGE, "POLICYMAKER": POLICYMAKERS_CHANGE}.get(right, [])
            assert method == "GET" or matches(path, may_change) or path.endswith("/explain"), (method, path)


@pytest.mark.parametrize("auth", [None, ("guest", "wrong"), ("nobody", "guest"), ("", "")])
def test_every_route_refuses_a_stranger(http, vhost, auth):
    answers = statuses(http.url, auth, [route for route in ROUTES if route[2] != "PUBLIC"], vhost)
    assert answers == dict.fromkeys(answers, 401)


@pytest.mark.parametrize("tags", ["", "impersonator", "management", "monitoring", "policymaker"])
def test_every_route_refuses_a_user_who_lacks_its_tag(user, vhost, tags):
    api = user(tags, vhost)
    answers = statuses(api.url, api.auth, [route for route in ROUTES if tags in LACKING.get(route[2], [])], vhost)
    assert answers == dict.fromkeys(answers, 401) != {}


@pytest.mark.parametrize("tags, rights, status", [("policymaker", ["MANAGEMENT", "OBSERVER", "POLICYMAKER"], 404),
                                                  ("monitoring", ["MANAGEMENT"], 401)])
def test_every_route_closes_a_vhost_to_a_user_without_permissions_there(http, user, vhost, tags, rights, status):
    """A monitor can list the vhost, so it is told the true reason."""
    for kind in ["queues", "exchanges"]:
        http.put(kind, vhost, "thing", durable=True)
    http.put("policies", vhost, "thing", pattern="x", definition={"max-length": 1})
    api = user(tags, "/")
    answers = statuses(api.url, api.auth, [row for row in ROUTES if ":vhost" in row[1] and row[2] in rights], vhost)
    assert answers == dict.fromkeys(answers, status) != {}


@pytest.mark.parametrize("component", ["vhost-limits", "operator_policy"])
@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_policymaker_cannot_change_the_parameters_that_restrain_it(user, vhost, component, method):
    api = user("policymaker", vhost)
    assert api.request(method, "parameters", component, vhost, "limits", json={"value": {}}).status_code == 401


def test_listings_show_a_tenant_only_its_own_vhost_and_a_monitor_no_topology(connect, http, user, vhost):
    tenant, monitor = user("policymaker", "/"), user("monitoring")
    client = connect(vhost=vhost)
    client.consume(client.bound_queue("amq.direct"))
    http.put("policies", vhost, "p", pattern="x", definition={"max-length": 1})
    http.put("operator-policies", vhost, "p", pattern="x", definition={"max-length": 1})
    http.put("vhost-limits", vhost, "max-queues", value=9)
    client.publish("nowhere", "m")
    seen = ["vhosts", "connections", "channels", "vhost-limits"]
    hidden = ["queues", "exchanges", "bindings", "consumers", "policies", "operator-policies", "unroutable"]
    for listing in [*seen, *hidden, "parameters"]:
        assert vhost in str(http.get(listing)) and vhost not in str(tenant.get(listing)), listing
    assert [listing for listing in seen + hidden if vhost in str(monitor.get(listing))] == seen


def test_actions_in_a_vhost_obey_its_permissions(http, user, vhost):
    http.put("queues", vhost, "jobs", durable=True)
    http.put("exchanges", vhost, "work", type="direct")
    http.post("bindings", vhost, "e", "work", "q", "jobs", routing_key="k")
    api = user("administrator", vhost, "^other$")
    body = {"routing_key": "k", "payload": "m", "count": 1, "ackmode": "ack_requeue_false"}
    for method, path in [("PUT", "queues/new"), ("DELETE", "queues/jobs"), ("DELETE", "queues/jobs/contents"),
                         ("POST", "queues/jobs/get"), ("PUT", "exchanges/new"), ("DELETE", "exchanges/work"),
                         ("POST", "exchanges/work/publish"), ("POST", "bindings/e/work/q/jobs"),
                         ("DELETE", "bindings/e/work/q/jobs/k")]:
        kind, *rest = path.split("/")
        assert api.request(method, kind, vhost, *rest, json=body).status_code == 401, (method, path)


def test_a_publish_obeys_topic_permissions_and_cannot_forge_a_user(http, user, vhost):
    api = user("management", vhost)
    http.put("topic-permissions", vhost, api.auth[0], exchange="amq.topic", write="^mine$", read="")

    def publish(key, **properties):
        return api.request("POST", "exchanges", vhost, "amq.topic", "publish",
                           json={"routing_key": key, "payload": "", "properties": properties}).status_code

    assert [publish("mine"), publish("theirs"), publish("mine", headers={"BCC": ["theirs"]})] == [200, 401, 401]
    assert [publish("mine", user_id=api.auth[0]), publish("mine", user_id="guest")] == [200, 400]


def test_users_see_and_close_only_their_own_connections(connect, http, user, vhost):
    tenant, monitor = user("management", vhost), user("monitoring")
    connect(vhost=vhost)
    connect(vhost=vhost, login=tenant.auth)
    names = {row["user"]: row["name"] for row in http.get("vhosts", vhost, "connections")}
    assert [row["user"] for row in tenant.get("vhosts", vhost, "connections")] == [tenant.auth[0]]
    for path in [("connections", names["guest"]), ("connections", names["guest"], "channels"),
                 ("channels", f"{names['guest']} (1)"), ("connections", "username", "guest")]:
        assert [api.request("GET", *path).status_code for api in [tenant, monitor]] == [401, 200]
    for path in [("connections", names["guest"]), ("connections", "username", "guest")]:
        assert [api.request("DELETE", *path).status_code for api in [tenant, monitor]] == [401, 401]
    assert tenant.request("DELETE", "connections", names[tenant.auth[0]]).status_code == 204


def test_a_protected_user_changes_only_through_the_local_socket(ctl, http):
    name = unique("user")
    http.put("users", name, password="secret", tags="protected")
    assert [http.request(method, "users", name, json={}).status_code for method in ["PUT", "DELETE"]] == [400, 400]
    [sentence] = http.post("definitions", users=[{"name": name, "password": "another", "tags": ""}])["skipped"]
    assert "protected" in sentence and http.get("users", name)["tags"] == ["protected"]
    ctl("delete_user", name)


def test_the_local_socket_is_its_owners_alone_and_the_metrics_port_has_no_api(broker):
    assert (broker.data_dir / "coney.sock").stat().st_mode & 0o077 == 0
    assert Api(broker.metrics_url.removesuffix("/metrics"), broker.http.auth).request("GET", "users").status_code == 404


# Browsers

CONSOLE = {"X-Requested-With": "coney"}


def log_in(api):
    session = requests.Session()
    response = session.post(f"{api.url}/api/login", json=dict(zip(["username", "password"], api.auth)),
                            headers=CONSOLE, timeout=TIMEOUT)
    return session, response


def test_a_session_cookie_counts_only_with_the_consoles_header_and_until_logout(user):
    api = user("management")
    session, response = log_in(api)
    assert {"HttpOnly", "SameSite=Strict"} <= set(response.headers["Set-Cookie"].split("; "))
    cookies, whoami = session.cookies.get_dict(), f"{api.url}/api/whoami"
    assert session.get(whoami, headers=CONSOLE).json() == response.json()
    assert session.get(whoami).status_code == 401
    assert session.delete(f"{api.url}/api/login", headers=CONSOLE).status_code == 204
    refused = requests.get(whoami, headers=CONSOLE, cookies=cookies, timeout=TIMEOUT)
    assert (refused.status_code, refused.headers.get("WWW-Authenticate")) == (401, None)


@pytest.mark.parametrize("change", [{"password": "another"}, {"tags": ""}])
def test_a_session_ends_with_the_password_or_the_tag(http, user, change):
    api = user("management")
    session, _ = log_in(api)
    http.put("users", api.auth[0], **change)
    assert session.get(f"{api.url}/api/whoami", headers=CONSOLE).status_code == 401


def test_only_clients_other_than_the_console_are_asked_for_basic_credentials(http, user):
    assert http.request("GET", "overview", auth=None).headers["WWW-Authenticate"].startswith("Basic ")
    for api in [Api(http.url, ("guest", "wrong")), user("")]:
        session, response = log_in(api)
        assert (response.status_code, response.headers.get("WWW-Authenticate"), len(session.cookies)) == (401, None, 0)


def test_another_site_cannot_act_with_remembered_credentials(http, vhost):
    def declare(headers):
        return http.request("PUT", "queues", vhost, unique("q"), json={"durable": True}, headers=headers).status_code

    foreign = [{"Origin": "https://example.com"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"},
               {"Sec-Fetch-Site": "same-site"}]
    assert [declare(headers) for headers in foreign] == [403] * 4
    assert [declare({"Origin": http.url}), declare({"Sec-Fetch-Site": "same-origin"})] == [201, 201]
    preflight = http.request("OPTIONS", "queues", headers={"Origin": "https://example.com"})
    assert "Access-Control-Allow-Origin" not in preflight.headers
