"""Fixtures for every test. `PYOPENCL_CTX` chooses the device."""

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


@pytest.fixture(scope="session", autouse=True)
def program_cache(tmp_path_factory):
    """An empty folder, so that tests neither use nor fill the user's cache."""
    folder = tmp_path_factory.mktemp("programs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DYNAMIC_FUSION_CACHE_DIR", str(folder))
        yield folder


@pytest.fixture(scope="session")
def context(request, program_cache):
    as_gpu = request.config.getoption("--plans") == "gpu"
    return GpuWorkloadContext(description=DeviceDescription() if as_gpu else None)


@pytest.fixture
def cases(context):
    """A sketch to add cases to; `cases.check()` runs them all."""
    return Cases(context)
