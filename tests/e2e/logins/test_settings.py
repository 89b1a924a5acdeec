"""Settings of logins that cannot work stop the start, and say why."""
import re

import pytest

from harness import ROOT, run_program

LDAP = "auth_backends.1 = ldap\nauth_ldap.servers.1 = a\n"
OAUTH = "auth_backends.1 = oauth2\nauth_oauth2.resource_server_id = mq\n"


@pytest.mark.parametrize("conf, complaint", [
    ("auth_backends.1 = dummy", "auth_backends.1 is 'dummy', expected"),
    ("auth_backends.1.auth = ldap", ".N.authn or .N.authz"),
    ("auth_backends.1 = cache\nauth_cache.cached_backend = cache", "a.conf:2: auth_cache.cached_backend needs another"),
    ("auth_backends.1 = ldap", "needs auth_ldap.servers.1"),
    (LDAP + "auth_ldap.other_bind.user_dn = cn=a", "needs both user_dn and password"),
    (LDAP + "auth_ldap.queries.tags = '''\r\n[{a, {constant, true}}\r\n {b}]\r\n'''", "expected ',' or ']' in line 2"),
    (LDAP + "auth_ldap.queries.tags = '''\n[]", "a.conf:3: the value's opening ''' is never closed"),
    (LDAP + "auth_ldap.queries.vhost_access = {'not', {in_grop, \"a\"}}", 'in place of {in_grop, "a"}'),
    (LDAP + 'auth_ldap.queries.vhost_access = {in_group, "a", "b)(c"}', "expected an attribute's name"),
    (LDAP + 'auth_ldap.queries.vhost_access = {in_group_nested, "a"}', "needs auth_ldap.group_lookup_base"),
    (LDAP + "auth_ldap.queries.vhost_access = " + "[" * 2000, "expected less nesting"),
    (OAUTH, "needs an issuer, a jwks_uri or signing_keys"),
    (OAUTH + "auth_oauth2.jwks_uri = http://keys", "starts with https://"),
    (OAUTH + "auth_oauth2.default_oauth_provider = x", "there is no auth_oauth2.oauth_providers.x"),
    (OAUTH + "auth_oauth2.issuer = https://a\nmanagement.oauth_enabled = true", "needs management.oauth_client_id"),
    ("auth_oauth2.resource_servers.a.scope_prefx = b", "unknown setting"),
])
def test_a_fault_is_named(tmp_path, conf, complaint):
    (tmp_path / "a.conf").write_text(conf)
    done = run_program("coney", "--check", "--config", tmp_path / "a.conf")
    assert done.returncode == 78 and complaint in done.stderr


def test_the_examples_of_the_manual_pass_the_check(tmp_path):
    """The first is a chain alone, so it gets the other keys of the back ends that it names."""
    chain, *examples = re.findall(r"```ini\n(.*?)```", (ROOT / "docs/access.md").read_text(), re.S)
    assert len(examples) == 3
    chain += re.sub(r"(?m)^auth_(backends|cache)\..*", "", "".join(examples))
    for conf in [*examples, chain]:
        (tmp_path / "a.conf").write_text(conf)
        done = run_program("coney", "--check", "--config", tmp_path / "a.conf")
        assert (done.returncode, done.stderr) == (0, "")


def test_a_key_file_that_holds_no_key_stops_the_start(new_broker):
    broker = new_broker().add_conf(OAUTH + "auth_oauth2.signing_keys.a = ../rabbitmq.conf")
    assert broker.launch().await_exit() > 0 and "expected an RSA or EC public key" in broker.log()


def test_a_broker_without_back_ends_does_not_load_their_libraries(start_broker):
    with open(f"/proc/{start_broker().process.pid}/maps") as maps:
        assert not [line for line in maps if any(name in line for name in ["libcurl", "libldap", "libjose"])]
