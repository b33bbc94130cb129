"""Where values live: buffers, and the memory behind them."""

from treadle._storage.buffer import Array, Buffer, MappedBuffer, address_of
from treadle._storage.files import release_pages
from treadle._storage.references import holds_alone, other_holders

__all__ = ["Array", "Buffer", "MappedBuffer", "address_of", "holds_alone", "other_holders", "release_pages"]
