"""Keys that harden the HTTP ports."""
import requests

from harness import GUEST


def test_the_configured_headers_are_on_every_reply_of_the_management_port(start_broker):
    broker = start_broker({"management.hsts.policy": "max-age=31536000; includeSubDomains",
                           "management.headers.frame_options": "DENY",
                           "management.headers.referrer_policy": "same-origin"})
    for path in "/", "/api/overview", "/nothing":
        headers = requests.get(broker.http_url + path).headers
        assert [headers[name] for name in ("Strict-Transport-Security", "X-Frame-Options", "Referrer-Policy")] == [
            "max-age=31536000; includeSubDomains", "DENY", "same-origin"]


def test_metrics_can_need_a_login_even_from_this_machine(start_broker):
    broker = start_broker({"prometheus.authentication.enabled": True})
    for path in "", "/per-object", "/detailed":
        url = broker.metrics_url + path
        assert [requests.get(url, auth=login).status_code for login in (None, ("guest", "x"), GUEST)] == [401, 401, 200]
