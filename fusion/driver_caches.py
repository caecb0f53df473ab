"""PoCL and pyopencl keep caches of their own, and both fail outright where those cannot be written."""

import atexit
import os
import shutil
import tempfile

import platformdirs
import pyopencl as cl


def cope_without_cache_folder() -> None:
    """As in a container with a read-only home. It must run before a driver starts."""
    if _is_writable():
        return
    # pyopencl reads PYOPENCL_NO_CACHE only as it is imported.
    vars(cl)["_PYOPENCL_NO_CACHE"] = True
    if "POCL_CACHE_DIR" not in os.environ:
        folder = os.environ["POCL_CACHE_DIR"] = tempfile.mkdtemp(prefix="pocl-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


def _is_writable() -> bool:
    try:
        with tempfile.TemporaryFile(
            dir=platformdirs.user_cache_dir(ensure_exists=True), buffering=0
        ) as probe:
            return probe.write(b"\0") == 1
    except OSError:
        return False
