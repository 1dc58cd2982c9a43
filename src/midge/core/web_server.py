"""The HTTP server for midge's web pages.

It listens on loopback only, and every path starts with a secret, so neither another web page nor
another user of the machine can reach it.
"""

import logging
import secrets
import socket
from contextlib import suppress
from pathlib import Path

from flask import Flask, Response, abort, request
from werkzeug.serving import make_server

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 10**6
_STABLE_PORTS = range(20_000, 30_000)
"""Below the range from which operating systems assign free ports."""
_PORT_ATTEMPT_COUNT = 8
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class PageServer:
    """A server for a directory with an index.html. Add further routes to `app`, below `base`."""

    def __init__(self, static_directory: Path, port: int = 0, port_seed: int | None = None) -> None:
        """Listen on `port`. If that is 0, pick a free one, preferably the same per `port_seed`."""
        self.base = f"/{secrets.token_urlsafe(12)}"
        self.app = _create_app(static_directory, self.base)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        with _create_listener(port, port_seed) as listener:
            self._server = make_server(
                LOOPBACK, port, self.app, threaded=True, fd=listener.fileno()
            )
            self.url = f"http://{LOOPBACK}:{listener.getsockname()[1]}{self.base}/"

    def serve(self) -> None:
        """Handle requests until Ctrl-C or `stop`."""
        self._server.serve_forever(poll_interval=0.1)

    def stop(self) -> None:
        """Make `serve`, which runs in another thread, return."""
        self._server.shutdown()


def _create_listener(port: int, port_seed: int | None) -> socket.socket:
    if not port and port_seed is not None:
        for index in range(port_seed, port_seed + _PORT_ATTEMPT_COUNT):
            with suppress(OSError):
                return socket.create_server((LOOPBACK, _STABLE_PORTS[index % len(_STABLE_PORTS)]))
    return socket.create_server((LOOPBACK, port))


def _create_app(static_directory: Path, base: str) -> Flask:
    app = Flask(__name__, static_folder=static_directory, static_url_path=base)
    app.config.update(TRUSTED_HOSTS=[LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)

    @app.before_request
    def reject_foreign_origin() -> None:
        if request.origin not in (None, request.host_url.rstrip("/")):
            abort(403)

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.get(f"{base}/")
    def get_index() -> Response:
        return app.send_static_file("index.html")

    return app
