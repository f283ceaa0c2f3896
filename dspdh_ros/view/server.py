"""viser's web server, kept quiet and local."""

import io
import socket
from contextlib import redirect_stdout

import viser

from dspdh_ros.errors import DspdhError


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
        with redirect_stdout(io.StringIO()):
            super().__init__(str(address[0]), port, label="dspdh", verbose=False)
        shown = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
        self.url = f"http://{shown}:{self.get_port()}"
        self.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        self.gui.main_panel.dock_right()

    def request_share_url(self, verbose: bool = True) -> None:
        """viser would publish the page through a public relay when a browser asks for that."""

    def stop(self) -> None:
        with redirect_stdout(io.StringIO()):
            super().stop()
