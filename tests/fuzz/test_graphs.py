"""Random graphs, built and run. Each is a test named by its seed: `--first-graph 123 --graphs 1` repeats one.

Hypothesis does not drive these, because each step of its shrinking would build kernels.
"""

import functools

import pytest

from dynamic_fusion import ClWorkloadRuntime, GpuWorkloadContext
from dynamic_fusion.codegen.heuristics import candidates
from dynamic_fusion.runtime.records import Records
from tests.fuzz.graphs import Choices, seeded
from tests.fuzz.growing import random_graph, runnable_descriptions
from tests.support.guards import run_guarded


def pytest_generate_tests(metafunc):
    first = metafunc.config.getoption("--first-graph")
    metafunc.parametrize("seed", range(first, first + metafunc.config.getoption("--graphs")))


@pytest.fixture(scope="module")
def context_for(context):
    return functools.cache(lambda description: GpuWorkloadContext(context.queue, description=description))


def check(graph, **options):
    runtime = ClWorkloadRuntime(graph.sketch, **options)
    print(graph, options, *runtime.kernels, sep="\n")
    graph.check(run_guarded(runtime, graph.feeds))


def test_a_random_graph_matches_numpy(context, context_for, monkeypatch, seed):
    choices, descriptions = Choices(seeded(f"device {seed}")), runnable_descriptions(context.description)
    name = choices.pick(["own"] * 6 + list(descriptions))
    size_generic = choices.one_in(4)
    if choices.one_in(3):
        # Larger tensors, or a tuner, may bring up any candidate.
        monkeypatch.setattr(
            Records, "find", lambda _, body, device: choices.pick(list(candidates(body, device)))
        )
    print("planned for:", name)
    graph = random_graph(context_for(descriptions[name]), seeded(seed))
    check(graph, size_generic=size_generic)
    check(graph, fuse=False)
    if size_generic:
        # Sizes become arguments only once they have been seen to differ.
        check(random_graph(graph.context, seeded(seed), growth=16), size_generic=True)
