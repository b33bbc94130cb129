"""The JSON index of a checkpoint that is in several files, as Hugging Face writes it."""

import io
import json
import os
from pathlib import Path, PureWindowsPath

from treadle import _limits
from treadle._errors import FormatError, MissingFileError
from treadle._tensor.files.contents import by_name


def read_index(path: Path, file: io.BufferedReader) -> dict[str, Path]:
    """The shard of each tensor. A shard may be a link, as it is in a download cache."""
    size = os.fstat(file.fileno()).st_size
    _limits.check_count(f"load: {path}", size, "bytes of JSON", _limits.MOST_HEADER_BYTES)
    try:
        index = json.loads(file.read(size), object_pairs_hook=lambda pairs: by_name(str(path), pairs))
    except FormatError:
        raise
    except (ValueError, RecursionError) as error:
        raise FormatError(f"load: {path} is damaged JSON: {error}") from None
    names = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(names, dict) or not all(isinstance(x, str) for x in names.values()):
        raise FormatError(
            f"load: {path} is JSON, but not the index of a checkpoint: it has no weight_map of files"
        )
    shards = {name: _located(path, name) for name in dict.fromkeys(names.values())}
    return {name: shards[shard] for name, shard in names.items()}


def _located(index: Path, name: str) -> Path:
    spelling = PureWindowsPath(name)  # which knows both kinds of slash
    if spelling.anchor or ".." in spelling.parts:
        raise FormatError(f"load: {index} names the shard {name!r:.200}, which is outside its folder")
    if not os.path.isfile(path := index.parent / name):
        raise MissingFileError(f"load: {index} names the shard {name!r:.200}, which is not a file beside it")
    return Path(os.path.realpath(path))
