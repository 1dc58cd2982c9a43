"""Handle the signals that would end or suspend the program, and so drop the drone."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass


@dataclass
class OperatorRequests:
    """Requests to land and to stop the motors. A signal or another thread sets them."""

    land: bool = False
    stop: bool = False


@contextmanager
def handle_signals(requests: OperatorRequests) -> Iterator[None]:
    """Set `requests.land` at any such signal, and `requests.stop` at a second SIGINT."""
    interrupt_count = 0

    def handle_signal(number: int, frame: object) -> None:
        nonlocal interrupt_count
        interrupt_count += number == signal.SIGINT
        requests.land, requests.stop = True, requests.stop or interrupt_count > 1

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP"):
                number = getattr(signal, name)
                stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield
