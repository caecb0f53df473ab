import pytest

from dynamic_fusion import ClWorkloadRuntime, GpuWorkloadContext
from tests.support.sketches import WEIGHTS, layers, sum_and_product


@pytest.fixture(scope="session")
def pair(context):
    return ClWorkloadRuntime(sum_and_product(context))


@pytest.fixture(scope="session")
def network(context):
    return ClWorkloadRuntime(layers(context, WEIGHTS))


@pytest.fixture
def new_context(context):
    """Makes contexts on the same queue that share no programs, constants or trials."""
    return lambda description=context.description: GpuWorkloadContext(context.queue, description=description)
