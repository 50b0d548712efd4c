"""What the servers share: taking a port, by IPv4 or IPv6."""

import socket

from streamrec.errors import UserError

MAX_HEADER = 64 * 1024  # a browser sends all of the site's cookies in one


def bind(host: str, port: int, what: str) -> socket.socket:
    """A socket that refuses connections until it is told to listen. Port 0 takes a free one."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host.strip("[]"), port))
    except (OSError, TypeError) as error:  # TypeError is for a name that cannot be encoded
        listener.close()
        cause = getattr(error, "strerror", None) or "that is not an address"
        raise UserError(f"cannot serve {what} on {host}:{port}: {cause}") from None
    return listener


def url_of(listener: socket.socket) -> str:
    """Where a client on this machine finds it."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
