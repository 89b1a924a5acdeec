"""How long an operator waits for the HTTP API, coneyctl and /metrics, with few objects and with many."""
import json
import statistics
import time
from collections.abc import Callable
from functools import partial

from brokers import wait_until
from long_jobs import definitions
from trial import Trial

PAGE = "page=2&page_size=40"
PAGES = (f"queues?{PAGE}", f"queues?{PAGE}&sort=messages_ready&sort_reverse=true",
         f"queues?{PAGE}&sort=message_stats.publish_details.rate",
         f"queues?{PAGE}&name=q&name_in=name,vhost,type,status",
         f"exchanges/large/amq.direct/bindings/source?{PAGE}&sort=destination,routing_key")


def seconds(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def usual_seconds(action: Callable[[], object]) -> float:
    return statistics.median(seconds(action) for _ in range(3))


def with_queues(count: int) -> Callable[[Trial], list[float]]:
    def measure(trial: Trial) -> list[float]:
        broker = trial.broker
        broker.start()
        broker.call("POST", "definitions", definitions(max(trial.scaled(count), 100)))
        trial.run(f"--uri {broker.uri()}large --queue busy --queues {max(trial.scaled(count) // 10, 1)} --consumers 0"
                  f" --messages {trial.scaled(count)}")
        return [max(usual_seconds(partial(broker.call, "GET", path)) for path in PAGES),
                usual_seconds(lambda: broker.call("GET", "overview")), usual_seconds(broker.metrics),
                usual_seconds(lambda: trial.ctl("list_queues", "--vhost", "large"))]

    return measure


def measure_backlog(trial: Trial) -> list[float]:
    def post(action: str, **body: object) -> dict[str, object]:
        answer: dict[str, object] = json.loads(
            trial.broker.call("POST", f"queues/%2F/backlog/{action}", json.dumps(body).encode()))
        return answer

    def search() -> None:
        position = None
        while position := post("browse", match={"message_id": "absent"}, position=position)["next_position"]:
            pass

    def move() -> None:
        path = f"transfers/%2F/{post('move', destination='target')['id']}"
        wait_until(lambda: str(json.loads(trial.broker.call("GET", path))["state"]) != "running", "the move", 0.02)

    trial.broker.start()
    trial.broker.call("PUT", "queues/%2F/target", b'{"durable": true}')
    trial.run("--queue backlog --size 100 --consumers 0 --persistent --confirms 20000"
              f" --messages {trial.scaled(10_000_000)}")
    return [usual_seconds(lambda: trial.broker.call("GET", "queues/%2F/backlog")),
            usual_seconds(lambda: post("browse", count=100)), seconds(search), seconds(move)]
