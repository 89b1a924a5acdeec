"""MQTT with back ends that answer later."""
import pytest

import mqtt_client
from conftest import scratch
from harness import Broker
from mqtt_client import NOT_AUTHORIZED, payloads, will

from .services import Gatekeeper, Provider

globals().update(mqtt_client.FIXTURES)
BAD_LOGIN, ZOE = 0x86, ("zoe", "secret")


@pytest.fixture(scope="module")
def service():
    with Gatekeeper() as service:
        service.passwords.update(zoe="secret", visitor="open")
        yield service


@pytest.fixture(scope="module")
def provider(authority):
    with Provider(authority.issue("provider")) as provider:
        provider.publish_key("first")
        yield provider


@pytest.fixture(scope="module")
def broker(authority, provider, service):
    with scratch(Broker) as node:
        yield node.add_conf(f"""
auth_backends.1 = oauth2
auth_backends.2 = http
auth_oauth2.resource_server_id = mq
auth_oauth2.issuer = {provider.issuer}
auth_oauth2.https.cacertfile = {authority.cacertfile}
anonymous_login_user = visitor
anonymous_login_pass = open
{service.conf()}""").serve("mqtt").start()


@pytest.mark.parametrize("name, login, user", [("lamp", ZOE, "zoe"), ("", ZOE, "zoe"), ("door", None, "visitor")])
def test_the_service_learns_the_vhost_and_the_client_identifier(device, login, name, service, topic, user):
    client = device(name, login=login)
    name = name or client.granted.AssignedClientIdentifier
    assert client.listen(topic) == 1
    asked = service.asked("/user", user)[-1]
    assert (asked.get("vhost"), asked.get("client_id")) == ("/", name)
    assert service.asked("/topic", user)[-1].get("variable_map.client_id") == name


def test_each_packet_waits_for_the_answer_of_the_service(device, topic):
    subscriber = device(keeps=60, login=ZOE)
    assert (subscriber.listen(topic, 2), subscriber.listen(f"$share/g/{topic}/jobs")) == (2, 1)
    subscriber.leave()
    publisher = device(login=ZOE, will=will(topic, "gone"))
    for qos in 1, 2:
        assert publisher.send(topic, str(qos), qos=qos, retain=True) == [0]
    publisher.crash()
    assert sorted(payloads(device(subscriber.name, keeps=60, login=ZOE).take(3))) == ["1", "2", "gone"]
    assert not device(subscriber.name, login=ZOE).resumed


def test_what_the_service_denies_is_refused(device):
    assert device(login=("zoe", "wrong")).code == BAD_LOGIN
    assert device(login=ZOE, will=will("private", "gone")).code == NOT_AUTHORIZED
    assert [device(login=ZOE).listen(each) for each in ("private/#", "$share/private/a")] == [NOT_AUTHORIZED] * 2
    publisher = device(login=ZOE)
    publisher.publish("private", "m", 1)
    assert publisher.is_thrown_out() and publisher.farewell == NOT_AUTHORIZED


def test_a_token_whose_key_has_to_be_fetched_logs_in(device, provider, topic):
    client = device(login=("", provider.keys[0].token(scope="mq.configure:*/* mq.write:*/*/* mq.read:*/*/*")))
    assert (client.listen(topic), client.send(topic, "m"), payloads(client.take(1))) == (1, [0], ["m"])
    assert device(login=("", provider.keys[0].token(scope="mq.write:*/*"))).listen(topic) == NOT_AUTHORIZED
