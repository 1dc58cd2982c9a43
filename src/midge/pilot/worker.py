"""The process in which a user's C controller runs. Arguments: library, controller index, pipe."""

import signal
import sys
from multiprocessing.connection import Connection
from typing import Any

from midge.pilot.native import ffi

MAX_CALL_CPU_S = 0.2
SHARED_BYTES = ffi.offsetof("pilot", "controller_state")
"""The part of the pilot that each call brings. The controller's state stays in this process."""


def serve_calls(library_path: str, index: int, connection: "Connection[Any, Any]") -> None:
    """Answer calls to the controller `index` of the library, until `connection` closes."""
    library = ffi.dlopen(library_path)
    pilot = ffi.new("pilot *")
    controller = library.host_controllers[index]
    connection.send((controller.state_bytes if controller.update else -1, b""))
    while True:
        try:
            name, shared, data = connection.recv()
        except EOFError:
            return
        ffi.memmove(pilot, shared, SHARED_BYTES)
        pilot.config.controller = controller
        argument = bytearray(data)
        arguments = [ffi.cast("void *", ffi.from_buffer(argument))] if argument else []
        signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CALL_CPU_S)  # Its signal ends the process.
        result = getattr(library, f"controller_{name}")(pilot, *arguments)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        connection.send((result, bytes(argument)))


if __name__ == "__main__":
    serve_calls(sys.argv[1], int(sys.argv[2]), Connection(int(sys.argv[3])))
