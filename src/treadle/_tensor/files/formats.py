"""Telling what a file is from its first bytes, since names lie."""

from typing import Literal

from treadle._errors import FormatError
from treadle._limits import MOST_HEADER_BYTES

Format = Literal["npy", "npz", "safetensors"]

_SIGNATURES: dict[bytes, Format] = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"PK\x05\x06": "npz"}
_FOREIGN = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which is never loaded",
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
    if suffix == ".onnx":
        raise FormatError(f"load: {where} is named as an ONNX model; open it with tr.onnx.load or tr.Runner")
    found = next((text for starts, text in _FOREIGN.items() if head.startswith(starts)), None)
    advice = "; read it with numpy.loadtxt, and save the array" if suffix in (".csv", ".tsv", ".txt") else ""
    raise FormatError(
        f"load: {where} is not .npy, .npz or .safetensors; it "
        + (f"is {found}" if found else f"starts with {head[:16]!r}{advice}")
    )
