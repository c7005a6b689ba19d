"""The folder in which processes share compiled code."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from pathlib import Path

from . import _native

DEFAULT_LIMIT = 256 << 20


def find_cache_file(*key: str | bool) -> str:
    """Empty if there is no cache."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("QNT_CACHE_DIR", os.path.join(base, "qnt"))
    try:
        # The files are code, so no one else may write them.
        os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.stat(folder)
    except OSError:
        return ""
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        return ""
    build = Path(_native.__file__).stat()
    text = repr((_native.version, build.st_size, build.st_mtime_ns, key))
    return os.path.join(folder, hashlib.sha256(text.encode()).hexdigest())


def get_limit() -> int:
    text = os.environ.get("QNT_CACHE_BYTES") or str(DEFAULT_LIMIT)
    if not text.isdecimal():
        raise _native.Error(f"expected a number of bytes in QNT_CACHE_BYTES, but got {text!r}")
    return int(text)


def trim_cache(folder: str) -> None:
    """Deletes the code that has gone unread the longest. Files that aren't ours stay."""
    files, limit = [], get_limit()
    # Another process may be deleting too.
    with contextlib.suppress(OSError):
        for path in Path(folder).iterdir():
            with contextlib.suppress(OSError):
                if re.fullmatch("[0-9a-f]{64}", path.name):
                    status = path.stat()
                    files.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > limit:
            with contextlib.suppress(OSError):
                path.unlink()


def read_text(file: str) -> str:
    """What `write_text` kept. Empty if the file is missing or damaged."""
    with contextlib.suppress(OSError):
        checksum, _, data = Path(file).read_bytes().partition(b"\n")
        if checksum == hashlib.sha256(data).hexdigest().encode():
            return data.decode()
    return ""


def write_text(file: str, text: str) -> None:
    """A cache that can't be written costs only time."""
    data = text.encode()
    with contextlib.suppress(OSError):
        Path(file).write_bytes(hashlib.sha256(data).hexdigest().encode() + b"\n" + data)
