"""Ciphers, expiry, and the names in certificates."""
import socket
import ssl
import subprocess

import pika
import pytest

from certificates import Identity


@pytest.fixture
def serve(new_broker, authority):
    def start(identity, conf=None):
        broker = new_broker(authority.settings(identity) | (conf or {}))
        broker.tls_port = broker.ports.take()
        broker.conf["listeners.ssl.1"] = f"{broker.host}:{broker.tls_port}"
        return broker.start()

    return start


def issue(authority, name, subject, *options):
    made = Identity(authority.directory / f"{name}.pem", authority.directory / f"{name}.key")
    subprocess.run(["openssl", "req", "-x509", "-nodes", "-utf8", "-subj", subject, "-out", made.certfile, "-keyout",
                    made.keyfile, "-CA", authority.own.certfile, "-CAkey", authority.own.keyfile, "-addext",
                    "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE", *options],
                   check=True, capture_output=True)
    return made


def agreed_cipher(broker, authority, version, offered="ALL"):
    context = authority.client_context()
    context.minimum_version = context.maximum_version = version
    context.set_ciphers(offered)
    try:
        with context.wrap_socket(socket.create_connection((broker.host, broker.tls_port)),
                                 server_hostname="localhost") as wire:
            return wire.cipher()[0]
    except (ssl.SSLError, ConnectionError):
        return None


def test_rsa_key_exchange_is_off_unless_it_is_named(serve, authority):
    identity = issue(authority, "server", "/CN=server", "-newkey", "rsa:2048")
    default, named = serve(identity), serve(identity, {"ssl_options.ciphers.1": "AES256-GCM-SHA384"})
    assert agreed_cipher(default, authority, ssl.TLSVersion.TLSv1_2).startswith("ECDHE-RSA")
    assert agreed_cipher(default, authority, ssl.TLSVersion.TLSv1_2, "kRSA") is None
    assert agreed_cipher(named, authority, ssl.TLSVersion.TLSv1_2, "kRSA") == "AES256-GCM-SHA384"


@pytest.mark.parametrize("named, older, newer", [
    (["TLS_AES_128_GCM_SHA256"], "ECDHE-ECDSA-AES256-GCM-SHA384", "TLS_AES_128_GCM_SHA256"),
    (["ECDH-ECDSA-AES256-SHA", "ECDHE-ECDSA-AES128-GCM-SHA256"],
     "ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_AES_256_GCM_SHA384"),
    (["TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"], "ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_AES_256_GCM_SHA384"),
])
def test_a_version_for_which_no_cipher_is_named_keeps_its_defaults(serve, authority, named, older, newer):
    broker = serve(authority.issue("server"), {f"ssl_options.ciphers.{n}": name for n, name in enumerate(named, 1)})
    assert agreed_cipher(broker, authority, ssl.TLSVersion.TLSv1_2) == older
    assert agreed_cipher(broker, authority, ssl.TLSVersion.TLSv1_3) == newer


def test_the_expiry_check_covers_the_authority(serve, authority):
    http = serve(issue(authority, "server", "/CN=server", "-newkey", "ed25519", "-days", "300")).http
    assert [http.request("GET", "health", "checks", "certificate-expiration", "1", unit).status_code
            for unit in ["days", "weeks"]] == [200, 503]


SUBJECTS = {
    "/O=Acme/CN=app/emailAddress=a@b.c": "EMAILADDRESS=a@b.c,CN=app,O=Acme",
    "/O=Müller/CN=~app": r"CN=\7Eapp,O=M\C3\BCller",
    "/C=DE/ST=BY/L=Ulm/OU=IT/DC=org/UID=u1": "UID=u1,DC=org,OU=IT,L=Ulm,ST=BY,C=DE",
    "/title=Dr/GN=Ada/initials=A/SN=King/generationQualifier=II/pseudonym=al/serialNumber=7":
        "SERIALNUMBER=7,PSEUDONYM=al,GENERATIONQUALIFIER=II,SN=King,INITIALS=A,GIVENNAME=Ada,TITLE=Dr",
    "/street=Main/postalCode=89073/dnQualifier=q": "2.5.4.46=q,2.5.4.17=89073,2.5.4.9=Main",
    "/O=Acme/CN=a+OU=bb": "CN=a+OU=bb,O=Acme",
    r'/O=#1, "A"\+<B>;=\\/CN= a b ': r'CN=\ a b\ ,O=\#1\, \"A\"\+\<B\>\;=' + "\\\\",
}


def test_a_subject_names_the_user_that_it_names_in_rabbitmq(serve, authority):
    broker = serve(authority.issue("server"), {"ssl_options.verify": "verify_peer", "auth_mechanisms.1": "EXTERNAL"})
    for subject, user in SUBJECTS.items():
        broker.http.put("users", user, password_hash="", tags="")
        broker.http.put("permissions", "/", user, configure="", write="", read="")
        context = authority.client_context(issue(authority, "client", subject, "-newkey", "ed25519"))
        broker.connect(port=broker.tls_port, ssl_options=pika.SSLOptions(context, "localhost"),
                       credentials=pika.credentials.ExternalCredentials())
    assert {connection["user"] for connection in broker.http.get("connections")} == set(SUBJECTS.values())
