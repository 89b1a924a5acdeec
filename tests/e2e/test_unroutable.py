"""The list of messages that reached no queue, and the doctor's finding about them."""
from support import Api, unique


def keys(http, *vhost):
    return [row["routing_key"] for row in http.get("unroutable", *vhost)]


def test_late_replies_do_not_push_out_a_key_that_lost_many(connect, http, vhost):
    amqp = connect(vhost=vhost)
    amqp.publish("order.payed", *[""] * 40, exchange="amq.topic")
    for number in range(200):
        amqp.publish(f"reply-{number}", "", "")
    rows = http.get("unroutable", vhost)
    assert rows[0]["routing_key"] == "reply-199" and len(rows) <= 128
    assert (rows[-1]["routing_key"], rows[-1]["count"]) == ("order.payed", 40)


def test_the_newest_comes_first_whatever_its_vhost(connect, http, vhost):
    sent = [unique("key") for _ in range(4)]
    clients = [connect(), connect(vhost=vhost)]
    for client, key in zip(clients * 2, sent):
        client.publish(key, "")
    assert keys(http)[:4] == sent[::-1]


def test_a_new_vhost_does_not_inherit_the_keys_of_its_name(start_broker):
    broker = start_broker()
    broker.http.put("vhosts", "tenant")
    broker.connect("tenant").publish("secret", "")
    assert keys(broker.http) == ["secret"]
    broker.http.call("DELETE", "vhosts", "tenant")
    assert keys(broker.http) == []
    broker.http.put("vhosts", "tenant")
    assert keys(broker.http, "tenant") == [] and broker.http.get("doctor", "tenant")["findings"][0]["user"] == "guest"


def test_the_headers_are_kept_for_those_who_may_read_the_exchange(connect, http, vhost):
    amqp, name = connect(vhost=vhost), unique("user")
    amqp.publish("large", "", exchange="amq.headers", headers={"filler": "x" * 5000})
    amqp.publish("small", "", exchange="amq.headers", headers={"format": "pdf", "pages": 7})
    assert [row["headers"] for row in http.get("unroutable", vhost)] == [{"format": "pdf", "pages": 7}, None]
    http.put("users", name, password="secret", tags="management")
    http.put("permissions", vhost, name, configure=".*", write=".*", read="^own")
    assert [row["headers"] for row in Api(http.url, (name, "secret")).get("unroutable")] == [None, None]
    http.call("DELETE", "users", name)


def test_the_doctor_reports_them_once_for_an_exchange(cluster):
    vhost = unique("vhost")
    cluster[0].http.put("vhosts", vhost)
    for node in cluster:
        node.http.post("exchanges", vhost, "amq.topic", "publish", routing_key=f"from.{node.name}", payload="")
    [finding] = [row for row in cluster[1].http.get("doctor", vhost)["findings"] if row["kind"] == "unroutable"]
    assert (finding["vhost"], finding["exchange"], finding["severity"]) == (vhost, "amq.topic", "warning")
    assert "3 messages" in finding["message"] and "'from.c@localhost'" in finding["message"]
    cluster[0].http.call("DELETE", "vhosts", vhost)


def test_one_queue_can_be_diagnosed_among_many_with_its_fault(connect, http, vhost):
    amqp = connect(vhost=vhost)
    queues = [amqp.queue(arguments={"x-dead-letter-exchange": "missing"}) for _ in range(52)]
    for queue in queues:
        amqp.publish(queue, "")
    amqp.publish("nowhere", "")
    assert http.get("doctor", vhost)["omitted"] == {"dead_letters_lost": 2, "no_consumer": 2}
    assert [(row["kind"], row["queue"]) for row in http.get("doctor", vhost, queues[-1])["findings"]] == [
        ("dead_letters_lost", queues[-1]), ("no_consumer", queues[-1])]
    assert http.request("GET", "doctor", vhost, "missing").status_code == 404
