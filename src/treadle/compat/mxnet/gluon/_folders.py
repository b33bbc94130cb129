"""Where MXNet keeps what it has downloaded."""

import os
from pathlib import Path

from treadle.compat._engine import PathLike, as_path


def folder_of(root: PathLike | None, *default: str) -> Path:
    home = os.environ.get("MXNET_HOME", "~/.mxnet")
    return (Path(home, *default) if root is None else as_path("root", root)).expanduser()
