"""Random graphs, planned and printed for devices that need not be at hand. Nothing is built."""

import attrs
import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, seed, settings
from hypothesis import strategies as st

import dynamic_fusion
from dynamic_fusion import GpuWorkloadContext, MemoryType
from dynamic_fusion.codegen.heuristics import candidates
from dynamic_fusion.codegen.plan import plan
from tests.fuzz.graphs import seeded
from tests.fuzz.growing import random_graph, runnable_descriptions
from tests.support.plans import CPU, H100, MALI

DESCRIPTIONS = runnable_descriptions(CPU) | {
    "H100": H100,
    "A100": attrs.evolve(H100, ptx_architecture=80, local_bytes=163 * 1024),
    "Mali with images": MALI,
}


def check_plan(graph, **options):
    device = graph.context.description
    choose = (lambda body: graph.pick(list(candidates(body, device)))) if graph.one_in(3) else lambda _: None
    kernels = plan(graph.sketch.results, device, choose=choose, **options)
    ready = {tensor.buffer for tensor in graph.sketch.inputs}
    for kernel in kernels:
        assert kernel.code.groups >= 1
        assert 1 <= kernel.code.group_size <= device.max_work_group_size
        assert 8 * (len(kernel.buffers) + len(kernel.code.workspaces)) <= device.parameter_bytes
        assert kernel.source.isascii()
        pairs = list(zip(kernel.body.parameters, kernel.buffers, strict=True))
        read = {b for array, b in pairs if not array.is_written and b.memory_type is not MemoryType.CONSTANT}
        written = {buffer for array, buffer in pairs if array.is_written}
        assert read <= ready
        assert not written & ready
        ready |= written
    assert ready >= graph.sketch.results.keys()


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_what_validates_has_a_sound_plan(context, request, name):
    planned_for = GpuWorkloadContext(context.queue, description=DESCRIPTIONS[name])
    examples = max(4, request.config.getoption("--graphs") // 4)

    @seed(f"{name} {request.config.getoption('--first-graph')}")
    @settings(max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=False), st.booleans(), st.booleans())
    def plans(random, unfused, size_generic):
        graph = random_graph(planned_for, random.randrange, most_moves=12)
        note(str(graph))
        check_plan(graph, fuse=not unfused, size_generic=size_generic)

    plans()


def test_the_graphs_use_every_operator_and_pin_most_elements(context):
    graphs = [random_graph(context, seeded(number)) for number in range(300)]
    exported = [getattr(dynamic_fusion, name) for name in dynamic_fusion.__all__ if name.startswith("Gpu")]
    used = {origin.name for graph in graphs for origin in graph.sketch.operations}
    assert used == {operator.__name__ for operator in exported if hasattr(operator, "create_op")}
    assert np.mean([node.ball.is_open.mean() for graph in graphs for node in graph.outputs.values()]) < 0.1
