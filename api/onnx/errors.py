"""What the ONNX layer raises."""

from collections.abc import Sequence

from dynamic_fusion.fusion.errors import FusionError


class ModelError(FusionError):
    """The model cannot be read, or is not valid ONNX."""


class UnsupportedModelError(ModelError):
    """Some nodes cannot run. `refusals` names each of them, with the reason."""

    def __init__(self, summary: str, refusals: Sequence[str] = ()) -> None:
        super().__init__("\n  ".join([summary, *refusals]))
        self.refusals = tuple(refusals)
