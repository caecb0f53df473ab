"""The work-items that share a row, and how they fold their parts of it."""

from __future__ import annotations

import attrs

from dynamic_fusion.codegen.source import SourceWriter
from dynamic_fusion.codegen.syntax import type_name
from dynamic_fusion.fusion.components import Fold
from dynamic_fusion.fusion.dtypes import DType
from dynamic_fusion.fusion.index import Index, as_index

_ZERO = as_index(0)


@attrs.frozen(kw_only=True)
class Peers:
    """`count` work-items, `stride` apart in a work-group of `group_size`, of which this one is `number`."""

    number: Index = _ZERO
    count: int = 1
    stride: int = 1
    group_size: int = 1

    def fold(self, writer: SourceWriter, fold: Fold, text: str, dtype: DType, width: int = 1) -> str:
        """The fold of every peer's `text`. All work-items of the group must get here together."""
        if self.count == 1:
            return text
        function = writer.helper(
            "across", dtype, width, fold=fold.value, peers=self.count, stride=self.stride
        )
        exchange = writer.local_array("exchange", dtype, self.group_size * width, max(16, 8 * width))
        return f"{function}({text}, (local {type_name(dtype, width)}*){exchange.name})"
