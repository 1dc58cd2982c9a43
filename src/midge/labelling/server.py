"""`midge review`: the page's HTTP server."""

import zlib
from pathlib import Path

from flask import Flask, Response, jsonify, request

from midge.core.errors import MidgeError
from midge.core.web_server import PageServer
from midge.labelling.review import Review, StaleFrameError, UnknownFrameError


class ReviewServer(PageServer):
    """The loopback server of the review page for the directory `frames`."""

    def __init__(self, frames: Path, port: int = 0) -> None:
        """Bind `port`. 0 selects a free port, if possible the same for each run on `frames`.

        A browser keeps unsent edits by port, so a restarted server must reuse it to receive them.
        """
        self.review = Review(frames)
        super().__init__(
            Path(__file__).with_name("page"), port, zlib.crc32(bytes(self.review.directory))
        )
        _add_routes(self.app, self.review, self.base)


def _add_routes(app: Flask, review: Review, base: str) -> None:
    @app.errorhandler(MidgeError)
    @app.errorhandler(OSError)
    def serialize_error(error: Exception) -> tuple[Response, int]:
        body = jsonify(error=str(error), stale=isinstance(error, StaleFrameError))
        if isinstance(error, UnknownFrameError):
            return body, 404 if request.method == "GET" else 400
        return body, 409

    @app.get(f"{base}/frames")
    def get_frames() -> Response:
        return jsonify(review.list_frames())

    @app.get(f"{base}/frames/<frame_id>.png")
    def get_image(frame_id: str) -> Response:
        headers = {"Cache-Control": "private, max-age=600"}
        return Response(review.encode_image(frame_id), mimetype="image/png", headers=headers)

    @app.get(f"{base}/next-command")
    def get_next_command() -> Response:
        return jsonify(command=review.suggest_command())

    @app.post(f"{base}/decisions")
    def post_decisions() -> tuple[Response, int]:
        try:
            return jsonify(review.save_decisions(request.get_json())), 200
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            return jsonify(error=f"not a list of decisions: {error}"), 400
