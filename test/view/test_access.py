"""Every connection here goes to the test's own server on loopback, whatever its headers say."""

import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from dspdh_ros.view import access

WEBSOCKET = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
    "Sec-WebSocket-Version": "13",
}


@pytest.fixture(scope="module")
def port():
    server = pytest.importorskip("dspdh_ros.view.server").Server("127.0.0.1", 0)
    yield server.get_port()
    server.stop()


def ask(port, headers, path="/"):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path, headers={name: text.format(port=port) for name, text in headers.items()})
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()


@pytest.mark.parametrize(
    "host", ["127.0.0.1:{port}", "localhost:{port}", "localhost:9000", "127.0.0.1:9000", "[::1]:9000", "LocalHost"]
)
def test_its_own_page_is_served_also_through_a_tunnel_on_another_port(port, host):
    assert ask(port, {"Host": host})[0] == 200
    assert ask(port, WEBSOCKET | {"Host": host, "Origin": f"http://{host}"})[0] == 101


@pytest.mark.parametrize(
    "origin",
    ["https://site.example", "http://site.example:{port}", "http://127.0.0.1:1", "http://192.0.2.1", "null", ""],
)
def test_another_page_gets_no_websocket(port, origin):
    assert ask(port, WEBSOCKET | {"Origin": origin})[0] == 403


@pytest.mark.parametrize(
    "host", ["site.example:{port}", "localhost.site.example", "127.0.0.1.site.example", "site.example@localhost", ""]
)
def test_a_name_that_is_rebound_to_this_machine_gets_nothing_although_its_origin_matches(port, host):
    status, _, text = ask(port, {"Host": host})
    assert status == 403 and "--view-host" in text
    assert ask(port, WEBSOCKET | {"Host": host, "Origin": f"http://{host}"})[0] == 403


@pytest.mark.parametrize("query", ["websocket=ws://site.example", "fixedDpr=1&playbackPath=data:,", "%77ebsocket=x"])
def test_a_link_cannot_hand_the_page_to_another_server(port, query):
    status, headers, _ = ask(port, {}, f"/?{query}")
    assert (status, headers["Location"]) == (303, "./") and ask(port, {}, "/?fixedDpr=1")[0] == 200


def test_the_machines_own_names_are_served_only_beyond_loopback(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "Robot-PC")
    monkeypatch.setattr(socket, "getfqdn", lambda: "robot-pc.lab.example")
    everywhere, local = (access.served_names(host, host) for host in ("0.0.0.0", "127.0.0.1"))
    for host in ("robot-pc:8080", "robot-pc.local:8080", "robot-pc.lab.example.:8080"):
        assert not access.refusal([host], [f"http://{host}"], everywhere) and access.refusal([host], [], local)
    assert access.refusal(["robot-pc.site.example"], [], everywhere)
    assert not access.refusal(["192.0.2.1:8080"], ["http://192.0.2.1:8080"], everywhere)
    assert not access.refusal(["alias.example:8080"], [], access.served_names("alias.example", "192.0.2.1"))
