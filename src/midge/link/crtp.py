"""CRTP, the Crazyflie's packet format: one byte of port and channel, then the data."""

from enum import IntEnum

PROTOCOL_VERSION = 12
MAX_DATA_BYTES = 30


class Port(IntEnum):
    """CRTP's port numbers."""

    CONSOLE = 0
    PARAMETERS = 2
    ATTITUDE = 3
    MEMORY = 4
    LOG = 5
    LOCALISATION = 6
    SETPOINT = 7
    HIGH_LEVEL = 8
    SUPERVISOR = 9
    PLATFORM = 13
    LINK = 15


def encode_packet(port: int, channel: int, data: bytes) -> bytes:
    """Return the packet that carries `data` on `port` and `channel`."""
    if len(data) > MAX_DATA_BYTES:
        raise ValueError(f"data must be at most {MAX_DATA_BYTES} bytes, got {len(data)}")
    return bytes([port << 4 | channel]) + data


def decode_packet(datagram: bytes) -> tuple[int, int, bytes]:
    """Return the port, channel and data of `datagram`."""
    return datagram[0] >> 4, datagram[0] & 3, datagram[1:]
