"""Small passes that run before grouping."""

from collections import defaultdict

import attrs

from dynamic_fusion.fusion import views
from dynamic_fusion.fusion.attention import find_attention
from dynamic_fusion.fusion.components import (
    Buffer,
    Component,
    Contract,
    Identity,
    Map,
    MemoryType,
    Source,
    View,
    source,
)
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.graph import Results, merged_origins, new_components, rewrite

MAX_MERGED_PRODUCTS = 8


def simplify(results: Results, device: DeviceDescription) -> Results:
    """The passes that cross operators."""
    return merge_sibling_products(find_attention(share_common_work(results)), device)


def share_common_work(results: Results) -> Results:
    """Compute equal components once."""
    first: dict[Identity, Component] = {}
    return rewrite(results, lambda _, new: first.setdefault(new.identity, new))


def merge_sibling_products(results: Results, device: DeviceDescription) -> Results:
    """One input times several constant weights (Q, K and V) becomes one product, then slices."""
    families: dict[object, list[Contract]] = defaultdict(list)
    for component in new_components((), results.values()):
        if isinstance(component, Contract) and len(component.inputs) == 2 and not component.hints.is_explicit:
            lhs, rhs = component.inputs
            fits = max(rhs.nbytes, component.nbytes) * MAX_MERGED_PRODUCTS <= device.max_allocation_bytes
            if rhs.is_constant and not lhs.is_constant and fits:
                families[lhs, rhs.dtype, component.dtype, component.hints.kernel].append(component)
    siblings = {
        member: batch
        for family in families.values()
        for start in range(0, len(family), MAX_MERGED_PRODUCTS)
        if len(batch := family[start : start + MAX_MERGED_PRODUCTS]) > 1
        for member in batch
    }
    merged: dict[Component, Component] = {}

    def replace(old: Component, new: Component) -> Component:
        if not isinstance(old, Contract) or old not in siblings:
            return new
        batch = siblings[old]
        widths = [member.shape[-1] for member in batch]
        if batch[0] not in merged:
            weights = views.concatenate([member.inputs[1] for member in batch], len(old.shape) - 1)
            shape, inputs = (*old.shape[:-1], sum(widths)), (new.inputs[0], weights)
            merged[batch[0]] = attrs.evolve(new, shape=shape, inputs=inputs, origins=merged_origins(batch))
        return views.narrow(merged[batch[0]], -1, sum(widths[: batch.index(old)]), old.shape[-1])

    return rewrite(results, replace) if siblings else results


def fold_constants(results: Results) -> Results:
    """Work on constants alone becomes a constant, whose buffer holds the recipe that computes it once."""
    stored_elements: dict[Component, int] = {}
    buffers: dict[Identity, Source] = {}

    def replace(old: Component, new: Component) -> Component:
        if not old.is_constant:
            return new
        is_computed = not isinstance(old, View | Map) or (isinstance(old, Map) and old.pinned)
        held = sum(stored_elements[operand] for operand in old.inputs)
        stored_elements[old] = old.size if is_computed else min(held, old.size)
        # A fill, or a broadcast of small constants, is cheaper to recompute than to keep.
        keeps = is_computed or (isinstance(old, Map) and held and old.size <= max(4 * held, 2**16))
        if isinstance(old, Source) or not keeps:
            return new
        if old.identity not in buffers:
            buffers[old.identity] = source(Buffer(old.shape, old.dtype, MemoryType.CONSTANT, recipe=old))
        return buffers[old.identity]

    return rewrite(results, replace)
