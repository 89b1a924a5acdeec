"""A chunked body that is announced to be too large is refused before it is sent."""
import re
import socket

import pytest

from support import TIMEOUT

LOGIN = b"Host: h\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"
CHUNKED = b"PUT /api/vhosts/chunked HTTP/1.1\r\n" + LOGIN + b"Transfer-Encoding: chunked\r\n\r\n"
GET = b"GET /api/whoami HTTP/1.1\r\n" + LOGIN


def statuses(broker, *pieces):
    """Sends the pieces, and reads until the broker closes."""
    with socket.create_connection((broker.host, broker.http_port), TIMEOUT) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            peer.sendall(piece)
        return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", peer.makefile("rb").read())]


@pytest.mark.parametrize("announced", [b"%x" % 2**63, b"%X;name=value" % 2**40, b"000%x" % 2**31, b"f" * 16])
def test_a_huge_chunk_is_refused_at_once(broker, announced):
    request = CHUNKED + b"1\r\n{\r\n" + announced + b"\r\n"
    assert statuses(broker, request) == [413]
    assert statuses(broker, *(bytes([byte]) for byte in request)) == [413]


@pytest.mark.parametrize("earlier", [GET + b"\r\n", GET + b"Connection: Upgrade\r\nUpgrade: h2c\r\n\r\n"])
def test_earlier_requests_are_answered_first(broker, earlier):
    assert statuses(broker, earlier * 2 + CHUNKED + b"%x\r\n" % 2**63) == [200, 200, 413]


def test_the_chunks_of_one_body_add_up_and_those_of_two_do_not(start_broker):
    broker = start_broker({"management.http.max_body_size": 1000})
    half = b"1f4\r\n" + b" " * 500 + b"\r\n"
    whole = CHUNKED + half + b"1f4\r\n" + b"{}".ljust(500) + b"\r\n0\r\n\r\n"
    assert statuses(broker, whole * 2 + CHUNKED + half * 2 + b"1\r\n") == [201, 204, 413]
