"""The map from a register's address to its model."""

from collections.abc import Callable

from midge.gap8.emulator import EmulationError
from midge.gap8.processor import Access, Processor
from midge.gap8.state import LOAD


class RegisterBus:
    """The registers that `processor` can reach. An access to any other raises EmulationError."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.values: dict[int, int] = {}
        """By address, the last value that was written."""
        self._readers: dict[int, Callable[[], int]] = {}
        self._writers: dict[int, Callable[[int], object]] = {}

    def add_register(
        self,
        address: int,
        on_write: Callable[[int], object] | None = None,
        on_read: Callable[[], int] | None = None,
        value: int = 0,
    ) -> None:
        """Map `address`, initially `value`. It reads as written unless there is an `on_read`."""
        self.values[address] = value
        if on_write:
            self._writers[address] = on_write
        if on_read:
            self._readers[address] = on_read

    def complete_access(self, access: Access) -> None:
        """Carry out `access`, with its side effects."""
        core, address, value = access
        if address not in self.values:
            raise EmulationError(f"core {core} accessed the unmodelled register {address:#x}")
        if value == LOAD:
            on_read = self._readers.get(address)
            self.processor.complete_load(core, on_read() if on_read else self.values[address])
        else:
            self.values[address] = value
            if on_write := self._writers.get(address):
                on_write(value)
