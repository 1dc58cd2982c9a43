"""`midge fly` and a served drone on one clock, so that a busy machine changes nothing.

The PC's `time.sleep` ticks the simulator, and then waits until the PC's threads have received all
that was sent. The sockets, cflib and the stream's client are the real ones.
"""

import json
import threading
from contextlib import contextmanager

from cflib.crazyflie import Crazyflie

from decks import poll_in_background
from midge.flying import app_channel, bench, flight, frame_transfer, preflight, session, telemetry
from midge.flying.doctor import observations
from midge.link import stream
from midge.link.connection import Connection
from midge.link.crtp import encode_packet
from midge.link.radio import connected
from midge.link.virtual.supervisor import State
from midge.sim.serve import TICK_MS
from midge.sim.simulation import MAX_LANDING_MPS
from mock_radio import MockRadio

WAIT_S = 60
UNUSED_PORT = 11


class Lockstep:
    """Replaces the PC's `time` module. A marker packet follows the traffic of each tick."""

    def __init__(self, served):
        self.served, self.tick_callbacks, self.positions_m = served, [], []
        self.lock, self.changed = threading.Lock(), threading.Condition()
        self.marker_count = self.consumed_bytes = 0

    def monotonic(self):
        return self.served.get_time_s()

    def sleep(self, duration_s):
        served = self.served
        for _ in range(round(1000 * duration_s / TICK_MS)):
            assert served.get_time_s() < 120, "the flight never ends"
            with self.lock:
                served.tick()
                self.positions_m.append(served.simulation.vehicle.body["position_m"].copy())
                marker_count = self.marker_count + served.radio.in_range
                if served.radio.in_range:
                    served.drone.transmit_queue.append(encode_packet(UNUSED_PORT, 0, b""))
                served.radio.poll()
            if isinstance(served.radio, MockRadio) and not served.radio.in_range:
                assert served.radio.wait_for_losses(TICK_MS), "cflib has closed the link"
            sent_bytes = served.stream.sent_bytes if served.stream else 0
            with self.changed:
                assert self.changed.wait_for(
                    lambda m=marker_count, b=sent_bytes: (
                        self.marker_count >= m and self.consumed_bytes >= b
                    ),
                    WAIT_S,
                )
            for callback in self.tick_callbacks:
                callback()

    def fly(self, midge, behaviour, *options):
        """Run `midge fly`, and return its exit status, its summary and its stderr."""
        served = self.served
        source = ("--stream", served.stream.address) if served.stream else ()
        status, stdout, stderr = midge(
            "fly",
            behaviour,
            "--uri",
            served.radio.uri,
            *source,
            "--json",
            "--no-view",
            "--no-record",
            *options,
        )
        self.run_without_client(3)  # For the watchdog to notice how the link was closed.
        return status, json.loads(stdout) if stdout else None, stderr

    def run_without_client(self, duration_s):
        """Advance the drone by `duration_s`."""
        with self.lock:
            for _ in range(round(1000 * duration_s / TICK_MS)):
                self.served.tick()
            self.consumed_bytes = self.served.stream.sent_bytes if self.served.stream else 0

    def schedule_after_take_off(self, delay_s, callback):
        def call_once():
            if not calls and self.served.get_time_s() >= self.served.took_off_s + delay_s:
                calls.append(True)
                callback()

        calls = []
        self.tick_callbacks.append(call_once)

    def increment_counter(self, name, amount):
        with self.changed:
            setattr(self, name, getattr(self, name) + amount)
            self.changed.notify()

    def poll(self):
        """Serve the radio, since cflib's handshake needs responses while no thread sleeps."""
        with self.lock:
            self.served.radio.poll()

    def close(self):
        self.served.close()


def assert_landed(rig):
    simulation = rig.served.simulation
    assert (
        max(position_m[2] for position_m in rig.positions_m) > 0.4 and rig.positions_m[-1][2] == 0
    )
    assert simulation.touched is None and not simulation.vehicle.command["motors_on"]
    assert simulation.vehicle.body["impact_mps"] <= MAX_LANDING_MPS
    assert rig.served.drone.supervisor.state is not State.LOCKED


@contextmanager
def run_in_lockstep(served, monkeypatch, use_mock_radio=False):
    """With `use_mock_radio`, cflib's radio driver replaces UDP, and loses a packet each ms."""
    if use_mock_radio:
        served.radio = MockRadio(served.drone, monkeypatch)
    rig = Lockstep(served)

    class MarkerCountingCrazyflie(Crazyflie):
        def __init__(self, **options):
            super().__init__(**options)
            self.add_port_callback(UNUSED_PORT, lambda _: rig.increment_counter("marker_count", 1))

    class CountingConnection(Connection):
        """A connection whose bytes count as consumed at the next read."""

        def __init__(self, address, timeout_s):
            with rig.lock:  # No datagram is sent before the UDP port is bound.
                super().__init__(address, WAIT_S)
            self.pending_bytes = 0

        def receive_chunk(self, timeout_s):
            rig.increment_counter("consumed_bytes", self.pending_bytes)
            received, is_datagram = super().receive_chunk(timeout_s)
            self.pending_bytes = len(received)
            return received, is_datagram

    ground_modules = bench, frame_transfer, observations
    for module in (app_channel, flight, preflight, session, telemetry, stream, *ground_modules):
        monkeypatch.setattr(module, "time", rig)
    monkeypatch.setattr("cflib.crazyflie.Crazyflie", MarkerCountingCrazyflie)
    for module in (flight, bench):
        monkeypatch.setattr(module, "connected", lambda uri: connected(uri, WAIT_S))
    monkeypatch.setattr(stream, "Connection", CountingConnection)
    with poll_in_background(rig):
        yield rig
