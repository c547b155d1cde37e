"""Who may use the service. A page from another site must not reach it through its visitor's browser."""

import hmac
import ipaddress
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Access:
    """The rules for a service that listens on `host`."""

    host: str
    token: str | None = None
    allowed_hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        token = self.token
        if token is None and not _is_loopback(self.host):
            raise ValueError(
                f"Other machines can reach {self.host or 'every address'}, so listening there needs a token: "
                "set EMBEDKIT_TOKEN."
            )
        if token is None and self.allowed_hosts:
            raise ValueError("Another host name opens the service to others, so it needs a token too.")
        if token is not None and not (len(token) >= SHORTEST_TOKEN and all("!" <= c <= "~" for c in token)):
            raise ValueError(f"A token needs {SHORTEST_TOKEN} or more ASCII characters, and no spaces.")

    def refusal(self, headers: Mapping[str, str], link_token: str | None) -> tuple[HTTPStatus, str] | None:
        """Why a request is refused, if it is. The live page's link may carry the token."""
        host = headers.get("host", "").lower()
        if not self._is_own(host):
            return HTTPStatus.FORBIDDEN, "This is not the service's host name. See --allow-host."
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return HTTPStatus.FORBIDDEN, "Pages from other origins may not use this service."
        scheme, _, given = headers.get("authorization", "").partition(" ")
        given = given if scheme.lower() == "bearer" else link_token or ""
        if self.token is not None and not hmac.compare_digest(given.encode(), self.token.encode()):
            return HTTPStatus.UNAUTHORIZED, "Send 'Authorization: Bearer TOKEN', or open /?token=TOKEN."
        return None

    def _is_own(self, host: str) -> bool:
        """Anyone can point a name of theirs at this machine, so names are checked; addresses need not be."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        if _is_loopback(name) or name in map(str.lower, self.allowed_hosts):
            return True
        own_names = self.host.lower(), socket.gethostname().lower()
        return not _is_loopback(self.host) and (name in own_names or _address(name) is not None)


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return name == "localhost" if address is None else address.is_loopback
