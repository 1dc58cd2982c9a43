"""Parse network addresses."""

from urllib.parse import urlsplit

from midge.core.errors import MidgeError

LOOPBACK = "127.0.0.1"
STREAM_PORT = 5000


def parse_address(text: str) -> tuple[str, int]:
    """Return the host and port of `text`, which is HOST:PORT, or HOST for `STREAM_PORT`."""
    try:
        parts = urlsplit("//" + text.strip().removeprefix("tcp://"))
        if parts.hostname and parts.port != 0 and parts.path in ("", "/") and not parts.username:
            return parts.hostname.encode("idna").decode(), parts.port or STREAM_PORT
    except ValueError:
        pass
    raise MidgeError(f"the address must be HOST:PORT with a port in [1, 65535], got {text!r}")
