"""Fixtures for every test. `PYOPENCL_CTX` chooses the device."""

import itertools
import os
from collections import defaultdict

import pytest

from dynamic_fusion import DeviceDescription, GpuWorkloadContext

pytest.register_assert_rewrite("tests.support")

from tests.support.cases import Cases  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--plans",
        choices=["device", "gpu"],
        default="device",
        help="plan for the device itself, or run a generic GPU's portable schedules on it",
    )
    parser.addoption("--exhaustive", action="store_true", help="run every case of the tests marked `sampled`")
    parser.addoption(
        "--graphs", type=int, default=8, help="how many random graphs tests/fuzz builds and runs"
    )
    parser.addoption("--first-graph", type=int, default=0, help="the seed of the first of them")


def pytest_configure(config):
    config.addinivalue_line("markers", "sampled: builds many kernels, so half of its cases need --exhaustive")
    # httpcore2 2.19 overflows on a timeout of years, which is how a mirror's users ask for none.
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.getenv("HF_HUB_ETAG_TIMEOUT", "10")), 86_400))


def pytest_collection_modifyitems(config, items):
    if config.getoption("--exhaustive") or any("[" in argument for argument in config.args):
        return
    counters = defaultdict(itertools.count)
    # Not simply every other case: lists often alternate, as signed and unsigned types do.
    left_out = [
        i for i in items if i.get_closest_marker("sampled") and next(counters[i.function]) % 4 in (1, 2)
    ]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session", autouse=True)
def program_cache(tmp_path_factory):
    """An empty folder, so that tests neither use nor fill the user's cache and tuning file."""
    folder = tmp_path_factory.mktemp("programs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DYNAMIC_FUSION_CACHE_DIR", str(folder))
        patch.setenv("DYNAMIC_FUSION_TUNING_FILE", str(folder / "tuning.json"))
        yield folder


@pytest.fixture(scope="session")
def context(request, program_cache):
    as_gpu = request.config.getoption("--plans") == "gpu"
    return GpuWorkloadContext(description=DeviceDescription() if as_gpu else None)


@pytest.fixture
def cases(context):
    """A sketch to add cases to; `cases.check()` runs them all."""
    return Cases(context)
