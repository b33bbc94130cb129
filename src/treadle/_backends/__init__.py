"""Back ends turn graphs into something that runs. Each is loaded when it is first used."""

from typing import cast

from treadle._backends.interfaces import Executable, Plannable
from treadle._backends.plans import Plans
from treadle._errors import DeviceError
from treadle._interrupts import import_whole
from treadle._storage import Buffer

__all__ = ["Executable", "Plannable", "Plans", "buffer_class", "is_available"]


def buffer_class(device: str) -> type[Buffer]:
    """The kind of buffer that a device's plans make. Raises DeviceError if the device is not there."""
    if device != "cuda":
        return Buffer
    cuda = import_whole(f"{__name__}.cuda")
    cuda.connected()
    return cast(type[Buffer], cuda.DeviceBuffer)


def is_available(device: str) -> bool:
    try:
        return bool(buffer_class(device))
    except DeviceError:
        return False
