"""Whom a back end may not let in, and tags that must not outlast their user's."""
import pika
import pytest
import requests

from support import TIMEOUT

from .outcomes import admitted, logs, whoami
from .services import Directory, Gatekeeper


def test_a_name_that_no_user_could_have_is_refused_though_the_service_allows_it(new_broker):
    with Gatekeeper() as service:
        names = ["a" * 256, "a" * 255, "ann\0x", "ann"]
        service.passwords, service.tags = dict.fromkeys(names, "secret"), dict.fromkeys(names, ["management"])
        broker = new_broker({"auth_backends.1": "internal", "auth_backends.2": "http"}).add_conf(service.conf()).start()
        assert [admitted(broker.connect, "/", (name, "secret")) for name in names[:2]] == [False, True]
        logs(broker, "http: a user's name must be 1 to 255 bytes")
        assert [whoami(broker.http, auth=(name, "secret")) for name in names[2:]] == [401, ("ann", ["management"])]


def test_a_session_loses_the_tags_of_the_back_end_that_checked_its_password(new_broker):
    with Gatekeeper() as service, requests.Session() as browser:
        service.passwords["ann"], service.tags["ann"] = "secret", ["management"]
        broker = new_broker({"auth_backends.1.authn": "internal", "auth_backends.1.authz": "http",
                             "auth_backends.2": "internal"}).add_conf(service.conf()).start()
        broker.http.put("users", "ann", password="secret", tags="administrator")
        browser.trust_env, browser.headers["X-Requested-With"] = False, "coney"
        browser.post(f"{broker.http_url}/api/login", json={"username": "ann", "password": "secret"}, timeout=TIMEOUT)

        def tags():
            return browser.get(f"{broker.http_url}/api/whoami", timeout=TIMEOUT).json()["tags"]

        assert tags() == ["management", "administrator"]
        broker.ctl("set_user_tags", "ann", "monitoring")
        assert tags() == ["management", "monitoring"]


@pytest.mark.parametrize("finding", [
    {"auth_ldap.user_dn_pattern": "cn=${username},ou=people,dc=shop,dc=test"},
    {"auth_ldap.dn_lookup_attribute": "uid", "auth_ldap.dn_lookup_base": "ou=people,dc=shop,dc=test"},
], ids=["pattern", "lookup"])
def test_a_certificate_logs_in_only_somebody_who_is_in_the_directory(new_broker, authority, tmp_path, finding):
    with Directory(tmp_path, authority.issue("ldap")) as directory:
        broker = new_broker(authority.settings(authority.issue("server")) | finding | {
            "ssl_options.verify": "verify_peer", "auth_mechanisms.1": "EXTERNAL", "ssl_cert_login_from": "common_name",
            "auth_backends.1": "internal", "auth_backends.2": "ldap", "auth_ldap.servers.1": directory.host,
            "auth_ldap.port": directory.port, "auth_ldap.other_bind.user_dn": "cn=broker,ou=people,dc=shop,dc=test",
            "auth_ldap.other_bind.password": "pass-broker"})
        port = broker.ports.take()
        broker.conf["listeners.ssl.1"] = f"{broker.host}:{port}"
        broker.start()

        def log_in(name):
            tls = pika.SSLOptions(authority.client_context(authority.issue(name)), "localhost")
            return broker.connect(port=port, credentials=pika.credentials.ExternalCredentials(), ssl_options=tls)

        assert [admitted(log_in, name) for name in ["ann", "stranger"]] == [True, False]
        logs(broker, "ldap: the directory has no such user")
