"""Keep cflib's Crazyradio link open, and its sender unblocked, while the drone is out of range.

By default cflib closes the link after 100 unacknowledged packets. Its transmit queue holds one
packet, so during an outage `send_packet` also blocks the caller, and closes the link after 2 s.
"""

import queue
import sys
import time
from functools import partial
from typing import Any

from midge.link.crtp import Port

_MAX_BACKLOG_PACKETS = 2
_FLUSH_TIMEOUT_S = 0.5
_SUPERSEDED_ROUTES = {(Port.ATTITUDE, 0), (Port.SETPOINT, 0), (Port.LINK, 0)}
"""Port and channel of setpoints and of cflib's latency pings: the newest supersedes the rest."""


def configure_uplink(crazyflie: Any) -> None:
    """Make `crazyflie`'s open link retry without limit, and its `send_packet` non-blocking."""
    from cflib.crtp import radiodriver

    if (transmit_queue := _get_transmit_queue(crazyflie)) is not None:
        radiodriver.set_retries_before_disconnect(sys.maxsize)
        crazyflie.packet_sent.add_callback(partial(_drop_superseded, transmit_queue))
        with transmit_queue.mutex:
            transmit_queue.maxsize = 0
            transmit_queue.not_full.notify_all()


def has_backlog(crazyflie: Any) -> bool:
    """Return whether `crazyflie` has a transmit backlog. Periodic senders must then skip."""
    transmit_queue = _get_transmit_queue(crazyflie)
    return transmit_queue is not None and transmit_queue.qsize() > _MAX_BACKLOG_PACKETS


def flush_uplink(crazyflie: Any) -> None:
    """Wait up to `_FLUSH_TIMEOUT_S` for `crazyflie`'s queue, which closing the link discards."""
    transmit_queue = _get_transmit_queue(crazyflie)
    deadline_s = time.monotonic() + _FLUSH_TIMEOUT_S
    while transmit_queue and not transmit_queue.empty() and time.monotonic() < deadline_s:
        time.sleep(0.005)


def _get_transmit_queue(crazyflie: Any) -> queue.Queue[Any] | None:
    from cflib.crtp.radiodriver import RadioDriver

    link = crazyflie.link
    return link.out_queue if isinstance(link, RadioDriver) else None


def _drop_superseded(transmit_queue: queue.Queue[Any], packet: Any) -> None:
    route = packet.port, packet.channel
    if route in _SUPERSEDED_ROUTES:
        with transmit_queue.mutex:
            for queued in list(transmit_queue.queue):
                if queued is not packet and (queued.port, queued.channel) == route:
                    transmit_queue.queue.remove(queued)
