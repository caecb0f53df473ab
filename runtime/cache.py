"""Small files in the user's cache folder. A damaged or unwritable one only costs the work that it saved."""

import contextlib
import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import pyopencl as cl

MAX_BYTES = 512 * 2**20
_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return Path(os.environ.get("DYNAMIC_FUSION_CACHE_DIR") or platformdirs.user_cache_path("dynamic-fusion"))


def device_key(device: cl.Device) -> str:
    return " | ".join(
        part.strip() for part in (device.name, device.version, device.driver_version, device.platform.version)
    )


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old contents or the new. The file and its folder are private to the user."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A plain file beside the others, so that `trim` also takes what a killed process left.
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix="draft-")
    try:
        with os.fdopen(descriptor, "wb") as draft:
            draft.write(data)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def read(*key: str, section: str = "entries") -> bytes | None:
    path = _path(key, section)
    try:
        if not _is_trusted(path.stat()):
            return None
        entry = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    data = entry[_DIGEST_BYTES:]
    return data if entry[:_DIGEST_BYTES] == _seal(path, data) else None


def write(data: bytes, *key: str, section: str = "entries") -> None:
    path = _path(key, section)
    with contextlib.suppress(OSError):
        write_atomically(path, _seal(path, data) + data)
        # Listing the folder is slow beside a write, so one write in sixteen does it.
        if path.name.startswith("0"):
            trim(path.parent)


def trim(folder: Path) -> None:
    """Delete the entries used longest ago until the rest fit."""
    total = 0
    for status, path in sorted(_entries(folder), key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


def _entries(folder: Path) -> Iterator[tuple[os.stat_result, Path]]:
    """Other processes rename and delete files meanwhile."""
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISREG((status := path.stat()).st_mode):
                yield status, path


def _is_trusted(status: os.stat_result) -> bool:
    """An entry is machine code, so it counts only if no other user can have written it."""
    if sys.platform == "win32":
        return True
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(status.st_mode) and status.st_uid in (0, os.geteuid()) and not is_shared


def _path(key: tuple[str, ...], section: str) -> Path:
    return cache_folder() / section / hashlib.sha256(ascii(key).encode()).hexdigest()


def _seal(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()
