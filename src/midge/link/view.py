"""Serve a live image to a browser, so that midge needs no display."""

import hmac
import io
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from flask import Response, abort, jsonify, request
from PIL import Image

from midge.core.arrays import Gray
from midge.core.cache import get_cache_directory
from midge.core.files import write_file
from midge.core.web_server import PageServer

_POLL_TIMEOUT_S = 1.0
_KEY_BYTES = 32


class LiveView(PageServer):
    """A server of the newest image. A page from an earlier process reconnects to it.

    The port and the proof for `/resume` derive from a key in the user's cache. The page sends only
    an HMAC of its port and the server's nonce, so another user who binds the port can neither
    replay nor relay it.
    """

    def __init__(self) -> None:
        key, page_directory = _load_key(), Path(__file__).with_name("page")
        super().__init__(page_directory, port_seed=int.from_bytes(key[:4]))
        self._changed = threading.Condition()
        self._draw: Callable[[], Gray] | None = None
        self._frame_count, self._shown_s, self._is_closed = 0, 0.0, False
        self.app.get(f"{self.base}/frame")(self._get_frame)
        self._add_resume_routes(key)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self.stop()

    def show_image(self, draw: Callable[[], Gray]) -> None:
        """Publish the gray or RGB image that `draw` returns.

        `draw` runs on another thread, and only when a page requests the frame.
        """
        with self._changed:
            self._draw, self._shown_s = draw, time.monotonic()
            self._frame_count += 1
            self._changed.notify_all()

    def _get_frame(self) -> Response:
        """Return a JPEG of a frame later than the query's `after`, or status 204 on a timeout."""
        after = request.args.get("after", 0, int)
        with self._changed:
            self._changed.wait_for(
                lambda: self._is_closed or self._frame_count > after, _POLL_TIMEOUT_S
            )
            draw, number, shown_s = self._draw, self._frame_count, self._shown_s
        if self._is_closed:
            abort(503)
        headers = {"Cache-Control": "no-store"}
        if draw is None or number <= after:
            return Response(status=204, headers=headers)
        jpeg = io.BytesIO()
        Image.fromarray(draw()).save(jpeg, "JPEG", quality=90)
        age_ms = round(1000 * (time.monotonic() - shown_s))
        headers |= {"X-Frame-Number": str(number), "X-Frame-Age-Ms": str(age_ms)}
        return Response(jpeg.getvalue(), headers=headers, mimetype="image/jpeg")

    def _add_resume_routes(self, key: bytes) -> None:
        nonce = secrets.token_hex(16)
        challenge = f"{urlsplit(self.url).port} {nonce}".encode()
        expected_proof = hmac.new(key, challenge, "sha256").hexdigest().encode()

        @self.app.get(f"{self.base}/key")
        def get_key() -> Response:
            return jsonify(list(key))

        @self.app.get("/resume")
        def get_nonce() -> Response:
            return jsonify(nonce)

        @self.app.get("/resume/<proof>")
        def get_page_path(proof: str) -> Response:
            if not hmac.compare_digest(proof.encode(), expected_proof):
                abort(403)
            return jsonify(f"{self.base}/")


def _load_key() -> bytes:
    """Return the user's key, created if necessary. With a read-only cache it is temporary."""
    path, key = get_cache_directory() / "live-view" / "key", secrets.token_bytes(_KEY_BYTES)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists() or path.stat().st_size != _KEY_BYTES:
            write_file(path, key)
        return path.read_bytes()
    return key
