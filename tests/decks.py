"""AI-deck stubs on loopback, and synthetic frames for them."""

import io
import socket
import struct
import threading
from contextlib import contextmanager, suppress

import cv2
import numpy as np
from PIL import Image


def encode_packet(data, function=5):
    return struct.pack("<HBB", len(data) + 2, 0x63, function) + data


def encode_frame(frame, data=None, encoding=0):
    """Return the packets of `frame`. This follows the streamer's source, not midge's encoder."""
    data = frame.tobytes() if data is None else data
    header = struct.pack("<BHHBBI", 0xBC, frame.shape[1], frame.shape[0], 1, encoding, len(data))
    return [
        encode_packet(header),
        *(encode_packet(data[offset : offset + 1020]) for offset in range(0, len(data), 1020)),
    ]


def encode_stream(*frames):
    return b"".join(packet for frame in frames for packet in encode_frame(frame))


def encode_jpeg(frame):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=90)
    return file.getvalue()


def create_panning_frames(frame_count, width=162, height=122, step_px=2, seed=0):
    """Return noisy frames whose content moves left by `step_px` per frame."""
    rng = np.random.default_rng(seed)
    size = width + frame_count * step_px, height
    texture = cv2.resize(rng.uniform(30, 220, (height // 10 + 1, size[0] // 10 + 1)), size)
    views = (texture[:, index * step_px :][:, :width] for index in range(frame_count))
    return [rng.normal(view, 2).astype(np.uint8) for view in views]


@contextmanager
def serve_scripted_deck(*sessions):
    """Yield the address of a server that sends each client the next bytes in `sessions`.

    The connection then stays open and silent. A session of None closes it at once.
    """
    listener, clients = socket.create_server(("127.0.0.1", 0)), []

    def serve_sessions():
        with suppress(OSError):
            for data in sessions:
                clients.append(listener.accept()[0])
                clients[-1].close() if data is None else clients[-1].sendall(data)

    thread = threading.Thread(target=serve_sessions, daemon=True)
    thread.start()
    try:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
    finally:
        for connection in (listener, *clients):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
        thread.join()


@contextmanager
def poll_in_background(server, after_poll=lambda: None):
    """Poll `server` on a thread, with a call of `after_poll` each time, and close it at exit."""
    stop = threading.Event()

    def poll_until_stopped():
        while not stop.wait(0.003):
            server.poll()
            after_poll()

    thread = threading.Thread(target=poll_until_stopped, daemon=True)
    thread.start()
    try:
        yield server
    finally:
        stop.set()
        thread.join()
        server.close()
