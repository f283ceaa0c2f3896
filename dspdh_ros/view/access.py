"""Which requests the view answers. Any page in the user's browser can send requests to it, and only its own may."""

import ipaddress
import re
import socket
from collections.abc import Collection, Sequence
from urllib.parse import parse_qs

_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+?)\.?)(?::\d+)?")
_HARMLESS_PARAMETERS = ("fixedDpr", "initialCamera")


def served_names(host: str, address: str) -> set[str]:
    """The names of a server that was told to listen on `host`, and listens on `address`."""
    names = {"localhost", host}
    if not ipaddress.ip_address(address).is_loopback:
        own = socket.gethostname()
        names |= {own, own.partition(".")[0], own.partition(".")[0] + ".local", socket.getfqdn()}
    return {name.lower().rstrip(".") for name in names}


def refusal(hosts: Sequence[str], origins: Sequence[str], names: Collection[str]) -> str | None:
    """Why a request with these `Host` and `Origin` headers is refused, or None if it is not.

    The host must be one of `names`, since a stranger can point a name of theirs at this machine (DNS rebinding), or an
    IP address, which cannot be pointed elsewhere. Its port is free, because a tunnel changes it. The origin, which a
    browser sends with every WebSocket, must be that same host and port.
    """
    host = hosts[0].lower() if len(hosts) == 1 else ""
    match = _HOST.fullmatch(host)
    if not match or not (match["name"] in names or _is_address(match["ipv6"] or match["name"])):
        return (
            "The 3D view is not served under this name. Open it as localhost or by the machine's IP address, or give "
            "the name as --view-host (the node's view_host)."
        )
    if any(origin.lower() not in (f"http://{host}", f"https://{host}") for origin in origins):
        return "The 3D view answers only its own page."
    return None


def has_unsafe_parameters(path: str) -> bool:
    """Whether a link could make the page run a stranger's script, which would then pass for the page itself.

    viser's page obeys the server or the file that its parameters `websocket` and `playbackPath` name.
    """
    parameters = parse_qs(path.partition("?")[2], keep_blank_values=True)
    return not all(name.startswith(_HARMLESS_PARAMETERS) for name in parameters)


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
