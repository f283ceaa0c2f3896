"""viser's web server, kept quiet and private."""

import io
import re
import socket
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from unittest.mock import patch

import viser
from websockets.asyncio.server import ServerConnection, serve
from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from dspdh_ros.errors import DspdhError
from dspdh_ros.view import access

_Handler = Callable[[ServerConnection, Request], Response | None]


class Server(viser.ViserServer):
    """If the port is taken, it takes the next free one. `url` is the page's address."""

    def __init__(self, host: str, port: int) -> None:
        try:  # viser would wait for ever on an address that cannot be bound
            family, _, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
            socket.create_server(address, family=family).close()
        except (OSError, UnicodeError) as error:
            raise DspdhError(
                f"the view cannot listen on {host!r}: give an address of this machine, such as 127.0.0.1, or 0.0.0.0 "
                f"for all of them ({error})"
            ) from error
        names = access.served_names(host, str(address[0]))

        def guarded(*arguments: Any, process_request: _Handler, **options: Any) -> serve:
            return serve(*arguments, process_request=partial(_answer, names, process_request), **options)

        # viser has no hook for requests, so ours goes into the call with which it starts to listen.
        with redirect_stdout(io.StringIO()), patch("websockets.asyncio.server.serve", side_effect=guarded) as hook:
            super().__init__(str(address[0]), port, label="dspdh", verbose=False)
        if not hook.called:
            self.stop()
            raise DspdhError(f"the view cannot be kept private with viser {viser.__version__}: install viser 1.1.1")
        shown = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
        self.url = f"http://{shown}:{self.get_port()}"
        self.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        self.gui.main_panel.dock_right()

    def request_share_url(self, verbose: bool = True) -> None:
        """viser would publish the page through a public relay when a browser asks for that."""

    def stop(self) -> None:
        with redirect_stdout(io.StringIO()):
            super().stop()


def _answer(names: set[str], by_viser: _Handler, connection: ServerConnection, request: Request) -> Response | None:
    """The response to a request for the page or for its WebSocket. None opens the WebSocket."""
    if why := access.refusal(request.headers.get_all("Host"), request.headers.get_all("Origin"), names):
        return connection.respond(HTTPStatus.FORBIDDEN, why + "\n")
    if access.has_unsafe_parameters(request.path):
        redirection = connection.respond(HTTPStatus.SEE_OTHER, "")
        redirection.headers["Location"] = "./"
        return redirection
    if "Accept-Encoding" in request.headers:  # so that the page comes as text; most of it is packed already
        del request.headers["Accept-Encoding"]
    response = by_viser(connection, request)
    return response and _with_our_head(response)


def _with_our_head(response: Response) -> Response:
    """viser's page, with our title, styles and script in place of its title."""
    if not response.headers.get("Content-Type", "").startswith("text/html"):
        return response
    head = Path(__file__).with_name("head.html").read_bytes()
    body = re.sub(rb"<title>.*?</title>", lambda _: head, response.body, count=1)
    headers = Headers(
        {"Content-Type": "text/html; charset=utf-8", "Content-Length": str(len(body))}, Connection="close"
    )
    return Response(response.status_code, response.reason_phrase, headers, body)
