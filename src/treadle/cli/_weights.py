"""`treadle convert` of a file of weights, such as PyTorch's, to safetensors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from treadle import _limits
from treadle._errors import ArgumentError, FormatError
from treadle._tensor import files
from treadle._tensor.files.paths import check_target
from treadle._tensor.tensor import Tensor
from treadle.cli._output import Report, lines, some


def convert_weights(source: Path, target: Path, key: str | None) -> Report:
    check_target("--save", target, files.sources(source))
    content, metadata = files.load_with_metadata(source)
    if key is not None:
        content = _entry(source, content, key)
    tensors: dict[str, Tensor] = {}
    left_out, header = [], 0
    for name, value in _leaves(content, None, {}):
        header += len(name) + 1
        _limits.check_count(f"{source}, when flattened,", header, "bytes of names", _limits.MOST_HEADER_BYTES)
        if not isinstance(value, Tensor):
            left_out.append(name)
        elif name in tensors:
            raise FormatError(
                f"two tensors in {source} would both be named {name!r}; choose a part with --key"
            )
        else:
            tensors[name] = value
            _limits.check_count(f"{source}, when flattened,", len(tensors), "tensors", _limits.MOST_TENSORS)
    if not tensors:
        raise ArgumentError(f"{source} holds no tensors" + ("" if key is None else f" under {key!r}"))
    files.save_with_metadata(target, tensors, {"format": "pt"} | metadata)  # transformers asks for a format
    size = sum(x.nbytes for x in tensors.values())
    told = [f"Left out, as they are not tensors: {some(left_out)}"] if left_out else []
    return Report(
        {"tensors": list(tensors), "bytes": size, "left_out": left_out, "saved": str(target)},
        [
            lines(
                f"{len(tensors):,} tensors of {size:,} bytes: {some(list(tensors))}",
                *told,
                f"Saved to {target}",
            )
        ],
    )


def _entry(source: Path, content: Any, key: str) -> Any:
    entries = {str(name): x for name, x in content.items()} if isinstance(content, dict) else {}
    if key not in entries:
        raise ArgumentError(f"--key: {source} has no entry {key!r}; it has {some(list(entries)) or 'none'}")
    return entries[key]


def _leaves(value: Any, name: str | None, known: dict[int, bool]) -> Iterator[tuple[str, Any]]:
    """Each tensor, and each part that has none, under its dotted path."""
    if isinstance(value, Tensor) or not _has_tensors(value, known):
        yield "tensor" if name is None else name, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(item, str(key) if name is None else f"{name}.{key}", known)


def _has_tensors(value: Any, known: dict[int, bool]) -> bool:
    if not isinstance(value, dict | list | tuple):
        return isinstance(value, Tensor)
    if id(value) not in known:
        known[id(value)] = any(
            _has_tensors(x, known) for x in (value.values() if isinstance(value, dict) else value)
        )
    return known[id(value)]
