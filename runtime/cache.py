"""Small files in the user's cache folder. A damaged or unwritable one only costs the work that it saved."""

import contextlib
import hashlib
import os
import tempfile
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
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        draft.write_bytes(data)
        draft.replace(path)


def read(*key: str) -> bytes | None:
    path = _path(key)
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    data = entry[_DIGEST_BYTES:]
    return data if entry[:_DIGEST_BYTES] == _seal(path, data) else None


def write(data: bytes, *key: str) -> None:
    path = _path(key)
    with contextlib.suppress(OSError):
        write_atomically(path, _seal(path, data) + data)
        # Listing the folder is slow beside a write, so one write in sixteen does it.
        if path.name.startswith("0"):
            trim(path.parent)


def trim(folder: Path) -> None:
    """Delete the entries used longest ago until the rest fit."""
    total = 0
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
        total += entry.stat().st_size
        if total > MAX_BYTES and entry.is_file():
            Path(entry).unlink(missing_ok=True)


def _path(key: tuple[str, ...]) -> Path:
    return cache_folder() / "entries" / hashlib.sha256(ascii(key).encode()).hexdigest()


def _seal(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()
