"""What the tests of shovels and federation share."""
from urllib.parse import quote

from harness import GUEST
from support import QUIET, eventually


def uri(client, login=None):
    name, password = login or GUEST
    return f"amqp://{name}:{password}@127.0.0.1:{client.connection._impl.params.port}/{quote(client.vhost, safe='')}"


def dashed(settings):
    return {key.replace("_", "-"): value for key, value in settings.items()}


def pick(document, *keys):
    return [document.get(key) for key in keys]


def numbers(count):
    return [str(number) for number in range(count)]


def stays_empty(client, queue):
    client.connection.sleep(QUIET)
    return client.ready(queue) == 0


def connections_of(http, user):
    return [found["name"] for found in http.get("connections") if found.get("user") == user]


def cut(http, user):
    """Closes a user's connections from the broker's side."""
    eventually(lambda: bool(connections_of(http, user)))
    http.call("DELETE", "connections", "username", user)
