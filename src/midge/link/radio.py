"""Connect to a real or virtual Crazyflie through cflib."""

import logging
import queue
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from midge.core.cache import get_cache_directory
from midge.core.errors import MidgeError, require_extra
from midge.link.console import ConsoleMonitor
from midge.link.uplink import configure_uplink, flush_uplink


def load_drivers() -> None:
    """Initialise cflib's link drivers once. Raise MidgeError if cflib is not installed."""
    require_extra("fly", ["cflib"], "Connecting to a Crazyflie")
    import cflib.crtp

    if not cflib.crtp.CLASSES:
        # cflib logs a traceback for each failure that it also reports by callback.
        logging.getLogger("cflib").addHandler(logging.NullHandler())
        cflib.crtp.init_drivers()


@contextmanager
def connected(uri: str, timeout_s: float = 20) -> Iterator[Any]:
    """Yield cflib's `Crazyflie` for `uri`, with its parameters read.

    Raise MidgeError if that takes more than `timeout_s`; cflib has no timeout. The link closes
    without cflib's zero-thrust setpoint, which would drop an autonomously flying drone and lock one
    that has just landed.

    A radio link stays open through an outage of any length. The attribute `console_monitor` is a
    `ConsoleMonitor` that has received all console text of this connection.
    """
    load_drivers()
    from cflib.crazyflie import Crazyflie

    outcomes: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    crazyflie = Crazyflie(rw_cache=str(get_cache_directory() / "cflib"))
    crazyflie.console_monitor = ConsoleMonitor()
    crazyflie.console.receivedChar.add_callback(crazyflie.console_monitor.feed_text)
    # Until the first response, cflib's default retry limit reports a wrong `uri` quickly.
    crazyflie.link_established.add_callback(lambda _: configure_uplink(crazyflie))
    crazyflie.fully_connected.add_callback(lambda _: outcomes.put(None))
    for failure in (crazyflie.connection_failed, crazyflie.connection_lost):
        failure.add_callback(lambda _, message: outcomes.put(message))
    try:
        crazyflie.open_link(uri)
        try:
            message = outcomes.get(timeout=timeout_s)
        except queue.Empty:
            message = f"no response within {timeout_s:g} s"
        if message is not None:
            cause = message.partition("\n\n")[0].replace("\n", " ")  # A traceback follows.
            raise MidgeError(f"{uri}: cannot connect: {cause}")
        yield crazyflie
    finally:
        flush_uplink(crazyflie)
        link, crazyflie.link = crazyflie.link, None
        crazyflie.close_link()
        if link:
            link.close()
