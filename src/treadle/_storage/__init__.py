"""Where values live: buffers, and the memory behind them."""

from treadle._storage.buffer import Array, Buffer, MappedBuffer, address_of
from treadle._storage.files import release_pages
from treadle._storage.references import ALONE

__all__ = ["ALONE", "Array", "Buffer", "MappedBuffer", "address_of", "release_pages"]
