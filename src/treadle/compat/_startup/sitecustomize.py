"""Python runs this as it starts, in each child of a program that called `treadle.compat.install`.

That call puts this folder on PYTHONPATH, which any Python may inherit. So this file suits them all, and the
child's path, and its own `sitecustomize`, are left as they would have been.
"""

import os
import sys

_module = sys.modules.pop(__name__)  # kept, or Python 2 would clear these globals
_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]

try:
    if sys.version_info >= (3, 11):  # noqa: UP036
        from importlib.machinery import SourceFileLoader

        _path = os.path.join(os.path.dirname(_folder), "_redirect.py")
        _code = SourceFileLoader("_redirect", _path).get_code("_redirect")
        exec(_code or "", {"__name__": "__child__", "__file__": _path})
finally:
    __import__(__name__)  # `site` passes over the ImportError if there is no other
