"""TLS on every port, client certificates, and renewal."""
import shutil
import signal
import socket
import ssl
from contextlib import nullcontext

import pika
import pytest
import requests
from pika.exceptions import AMQPConnectionError

from certificates import Authority
from harness import GUEST, is_listening
from support import TIMEOUT, eventually

REFUSED = (AMQPConnectionError, ssl.SSLError, ConnectionError)


@pytest.fixture
def new_tls_broker(new_broker, authority):
    def new(conf=None):
        broker = new_broker(authority.settings(authority.issue("server")) | (conf or {}))
        broker.tls_port = broker.ports.take()
        broker.conf["listeners.ssl.1"] = f"{broker.host}:{broker.tls_port}"
        return broker

    return new


def connect_securely(broker, context, **options):
    return broker.connect(port=broker.tls_port, ssl_options=pika.SSLOptions(context, "localhost"), **options)


def served_name(broker, context):
    with context.wrap_socket(socket.create_connection((broker.host, broker.tls_port)),
                             server_hostname="localhost") as connection:
        return connection.getpeercert()["subject"][0][0][1]


def test_messages_of_any_size_pass_through_tls(new_tls_broker, authority):
    broker = new_tls_broker().start()
    client, sent = connect_securely(broker, authority.client_context()), ["", "small", "large" * 400_000]
    queue = client.queue()
    client.publish(queue, *sent)
    assert client.drain(queue) == sent
    [connection] = broker.http.get("connections")
    assert (connection["ssl"], connection["ssl_protocol"]) == (True, "tlsv1.3")


def test_a_plain_client_on_the_tls_port_is_turned_away(new_tls_broker, authority):
    broker = new_tls_broker().start()
    with pytest.raises(REFUSED):
        broker.connect(port=broker.tls_port)
    assert connect_securely(broker, authority.client_context()).channel.is_open


def test_verify_peer_admits_only_certificates_of_the_authority(new_tls_broker, authority, tmp_path):
    broker = new_tls_broker({"ssl_options.verify": "verify_peer"}).start()
    for identity in [None, Authority(tmp_path, "other").issue("stranger")]:
        with pytest.raises(REFUSED):
            connect_securely(broker, authority.client_context(identity))
    assert connect_securely(broker, authority.client_context(authority.issue("friend"))).channel.is_open


@pytest.mark.parametrize("depth, outcome", [(0, pytest.raises(REFUSED)), (1, nullcontext())])
def test_depth_counts_the_intermediate_certificates(new_tls_broker, authority, depth, outcome):
    broker = new_tls_broker({"ssl_options.verify": "verify_peer", "ssl_options.depth": depth}).start()
    assert connect_securely(broker, authority.client_context(authority.issue("near"))).channel.is_open
    with outcome:
        assert connect_securely(broker, authority.client_context(authority.issue_through_intermediate("far")))


@pytest.mark.parametrize("conf, user", [
    ({}, "CN=alice,O=Shop"),
    ({"ssl_cert_login_from": "common_name"}, "alice"),
    ({"ssl_cert_login_from": "subject_alternative_name", "ssl_cert_login_san_type": "email"}, "alice@shop.example"),
])
def test_external_logs_in_as_the_name_in_the_certificate(new_tls_broker, authority, conf, user):
    broker = new_tls_broker({"ssl_options.verify": "verify_peer", "auth_mechanisms.1": "EXTERNAL",
                             "default_user": user} | conf).start()

    def log_in(name):
        identity = authority.issue(name, f"/O=Shop/CN={name}", f"DNS:{name}.example,email:{name}@shop.example")
        return connect_securely(broker, authority.client_context(identity),
                                credentials=pika.credentials.ExternalCredentials())

    with pytest.raises(REFUSED):
        log_in("mallory")
    log_in("alice")
    assert broker.ctl("list_connections", "--silent", "user") == f"{user}\n"


def test_only_the_listed_versions_are_spoken(new_tls_broker, authority):
    broker, old = new_tls_broker({"ssl_options.versions.1": "tlsv1.3"}).start(), authority.client_context()
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(REFUSED):
        served_name(broker, old)
    assert served_name(broker, authority.client_context()) == "server"


def test_sighup_renews_the_certificate_and_a_bad_one_changes_nothing(new_tls_broker, authority):
    broker, context = new_tls_broker().start(), authority.client_context()
    client = connect_securely(broker, context)
    for key, renewed in zip(["certfile", "keyfile"], authority.issue("renewed")):
        shutil.copy(renewed, broker.conf[f"ssl_options.{key}"])
    broker.signal(signal.SIGHUP)
    eventually(lambda: served_name(broker, context), "renewed")

    broker.conf["ssl_options.keyfile"].write_text("half a key")
    broker.signal(signal.SIGHUP)
    eventually(lambda: "kept the old certificates of ssl_options" in broker.log())
    assert served_name(broker, context) == "renewed"
    assert client.has_queue(client.queue())


def test_a_key_that_does_not_fit_stops_start_up(new_tls_broker, authority):
    wrong = authority.issue("wrong").keyfile
    said = new_tls_broker({"ssl_options.keyfile": wrong}).fail_to_start()
    assert "ssl_options" in said and str(wrong) in said


def test_the_api_and_metrics_can_be_served_by_tls_alone(new_broker, authority):
    broker, ports = new_broker(), {}
    for surface in ["management", "prometheus"]:
        ports[surface] = broker.ports.take()
        broker.conf |= authority.settings(authority.issue(surface), f"{surface}.ssl") | {
            f"{surface}.ssl.ip": broker.host, f"{surface}.ssl.port": ports[surface], f"{surface}.tcp.port": "none"}
    broker.start()

    def get(surface, path):
        return requests.get(f"https://localhost:{ports[surface]}{path}", auth=GUEST, verify=authority.cacertfile,
                            timeout=TIMEOUT)

    assert get("management", "/api/whoami").json()["name"] == "guest"
    assert "rabbitmq_identity_info" in get("prometheus", "/metrics").text
    assert not is_listening(broker.http_port) and not is_listening(broker.metrics_port)
