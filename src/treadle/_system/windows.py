"""The calls that only Windows has, for files that are mapped."""

import ctypes
import msvcrt
import os
import sys
from ctypes.wintypes import DWORD, HANDLE, LPVOID, LPWSTR
from typing import IO, Any

assert sys.platform == "win32"

_READ, _WRITE = 1 << 31, 1 << 30
_SHARE_EVERYTHING = 7
_RIGHTS = {"read": (_READ, 2, 4), "write": (_READ | _WRITE, 4, 2), "copy": (_READ, 8, 1)}
"""Of the handle, of the pages, and of the view."""
_THIS_PROCESS = -1

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    def checked(value: int | None, *_: object) -> int:
        if not value or value == HANDLE(-1).value:
            raise ctypes.WinError(ctypes.get_last_error())
        return value

    function: Any = _kernel[name]
    function.restype, function.argtypes, function.errcheck = result, arguments, checked
    return function


_reopen = _function("ReOpenFile", HANDLE, HANDLE, DWORD, DWORD, DWORD)
_section = _function("CreateFileMappingW", HANDLE, HANDLE, LPVOID, DWORD, DWORD, DWORD, LPWSTR)
_map = _function("MapViewOfFile", LPVOID, HANDLE, DWORD, DWORD, DWORD, ctypes.c_size_t)
_unmap = _function("UnmapViewOfFile", DWORD, LPVOID)
_close = _function("CloseHandle", DWORD, HANDLE)
_duplicate = _function("DuplicateHandle", DWORD, HANDLE, HANDLE, HANDLE, LPVOID, DWORD, DWORD, DWORD)


def map_view(file: IO[Any], start: int, size: int, access: str) -> tuple[int, int]:
    """An address, and a handle that keeps the file's bytes but lets it be moved or deleted.

    Python's `mmap` would keep a handle that forbids both, and would move the file's position.
    """
    rights, protection, view = _RIGHTS[access]
    handle = _reopen(msvcrt.get_osfhandle(file.fileno()), rights, _SHARE_EVERYTHING, 0)
    try:
        section = _section(handle, None, protection, 0, 0, None)
        try:
            return _map(section, view, *divmod(start, 1 << 32), size), handle
        finally:
            _close(section)
    except OSError:
        _close(handle)
        raise


def unmap_view(address: int, handle: int) -> None:
    _unmap(address)
    _close(handle)


def status_of(handle: int) -> os.stat_result:
    copy = HANDLE()
    _duplicate(_THIS_PROCESS, handle, _THIS_PROCESS, ctypes.byref(copy), _READ, False, 0)
    descriptor = msvcrt.open_osfhandle(copy.value or 0, os.O_RDONLY | os.O_NOINHERIT)
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)
