"""/metrics/detailed, which monitoring agents ask for the families, vhosts and queues that they want."""
import requests


def scrape(broker, **query):
    answer = requests.get(broker.metrics_url + "/detailed", params=query)
    assert answer.status_code == 200
    types = [line for line in answer.text.splitlines() if line.startswith("# TYPE")]
    assert len(types) == len(set(types))
    samples = dict(line.rsplit(" ", 1) for line in answer.text.splitlines() if not line.startswith("#"))
    assert {name.partition("{")[0] for name in samples} == {line.split()[2] for line in types}
    return {name: value for name, value in samples.items() if not name.startswith("rabbitmq_identity_info")}


def test_only_the_families_vhosts_and_queues_asked_for_are_sent(broker, connect, vhost):
    client = connect(vhost=vhost)
    client.publish(client.queue("quorum", name="jobs"), "one", "two")
    client.queue(name="other")
    elsewhere = connect().queue()
    labels = f'vhost="{vhost}",queue="jobs"'
    assert scrape(broker) == scrape(broker, family="unheard_of") == {}
    assert scrape(broker, family=["queue_coarse_metrics", "queue_consumer_count"], vhost=vhost, queue="^j") == {
        f"rabbitmq_detailed_queue_messages{{{labels}}}": "2",
        f"rabbitmq_detailed_queue_messages_ready{{{labels}}}": "2",
        f"rabbitmq_detailed_queue_messages_unacked{{{labels}}}": "0",
        f"rabbitmq_detailed_queue_consumers{{{labels}}}": "0",
        f'rabbitmq_detailed_queue_info{{{labels},queue_type="rabbit_quorum_queue",membership="leader"}}': "1"}
    both = scrape(broker, family=["queue_metrics", "queue_consumer_count"], vhost=[vhost, "/"])
    assert {f"rabbitmq_detailed_queue_consumers{{{labels}}}",
            f'rabbitmq_detailed_queue_consumers{{vhost="/",queue="{elsewhere}"}}'} <= set(both)
    assert requests.get(broker.metrics_url + "/detailed?queue=(").status_code == 400


def test_the_families_of_exchanges_vhosts_and_the_node(broker, connect, vhost):
    client = connect(vhost=vhost)
    client.bound_queue("amq.direct", "key")
    client.publish("key", "one", exchange="amq.direct")
    found = scrape(broker, vhost=vhost, family=["vhost_status", "exchange_names", "exchange_bindings",
                                                "exchange_metrics", "node_coarse_metrics", "auth_attempt_metrics"])
    labels = f'vhost="{vhost}",exchange="amq.direct"'
    assert {f'rabbitmq_cluster_vhost_status{{vhost="{vhost}"}}': "1",
            f'rabbitmq_cluster_exchange_name{{{labels},type="direct"}}': "1",
            f'rabbitmq_cluster_exchange_bindings{{{labels},type="direct"}}': "1",
            f"rabbitmq_detailed_exchange_messages_published_total{{{labels}}}": "1"}.items() <= found.items()
    assert int(found["rabbitmq_detailed_process_open_fds"]) > 0
    assert int(found['rabbitmq_detailed_auth_attempts_succeeded_total{protocol="amqp091"}']) > 0
    assert not [name for name in found if 'vhost="/"' in name or "max_fds" in name]
