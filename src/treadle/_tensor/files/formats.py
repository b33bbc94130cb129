"""Telling what a file is from its first bytes, since names lie."""

import codecs
from typing import Literal

from treadle._errors import FormatError
from treadle._limits import MOST_HEADER_BYTES

Format = Literal["npy", "zip", "safetensors", "pickles", "index"]

_SIGNATURES: dict[bytes, Format] = {b"\x93NUMPY": "npy", b"PK\x03\x04": "zip", b"PK\x05\x06": "zip"}
_PYTORCH_MAGIC = 0x1950A86A20F9469CFC6C
"""PyTorch's older format starts with a pickle of this number."""
HEAD = 512
"""The bytes that are looked at."""
_FOREIGN = {
    (
        b"\x80\x02",
        b"\x80\x03",
        b"\x80\x04",
        b"\x80\x05",
    ): "a pickle, but not one of torch.save, and is never loaded",
    (b"version https://git-lfs",): "a Git LFS pointer to a file that `git lfs pull` would fetch",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "a web page, perhaps from a failed download",
    (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed, and must be unpacked first",
    (b"\x89HDF",): "an HDF5 file",
    (b"\x89PNG", b"\xff\xd8\xff", b"GIF8"): "an image; decode it, as with Pillow, and save the array",
    (b"GGUF",): "a GGUF file",
}


def identify(where: str, suffix: str, head: bytes) -> Format:
    if not head:
        raise FormatError(f"load: {where} is empty")
    for signature, name in _SIGNATURES.items():
        if signature.startswith(head[: len(signature)]):
            return name
    if head[8:9] in (b"{", b"") and int.from_bytes(head[:8], "little") <= MOST_HEADER_BYTES:
        return "safetensors"
    if _PYTORCH_MAGIC.to_bytes(10, "little") in head[:32] or b"L%dL" % _PYTORCH_MAGIC in head[:32]:
        return "pickles"
    if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        return "index"
    if suffix == ".onnx":
        raise FormatError(f"load: {where} is named as an ONNX model; open it with tr.onnx.load or tr.Runner")
    found = next((text for starts, text in _FOREIGN.items() if head.startswith(starts)), None)
    if head[257:262] == b"ustar":
        found = "a tar archive; if PyTorch wrote it, as its first releases did, load and save it there"
    advice = "; read it with numpy.loadtxt, and save the array" if suffix in (".csv", ".tsv", ".txt") else ""
    raise FormatError(
        f"load: {where} is not .npy, .npz, .safetensors or a PyTorch file; it "
        + (f"is {found}" if found else f"starts with {head[:16]!r}{advice}")
    )
