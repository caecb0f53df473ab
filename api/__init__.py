"""Tensor graphs fused into generated OpenCL kernels, with Arm Compute Library's dynamic-fusion API."""

from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.components import Component, MatMulKernel, MemoryType
from dynamic_fusion.fusion.context import GpuWorkloadContext
from dynamic_fusion.fusion.description import DeviceDescription, GpuTarget
from dynamic_fusion.fusion.drawing import Drawing
from dynamic_fusion.fusion.dtypes import FLOATS, INTEGERS, NUMBERS
from dynamic_fusion.fusion.errors import (
    BindingError,
    DeviceError,
    ErrorCode,
    FusionError,
    Status,
    ValidationError,
)
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.packing import ReshapedRhs
from dynamic_fusion.fusion.sketch import GpuWorkloadSketch
from dynamic_fusion.fusion.tensor import Quantization, TensorInfo
from dynamic_fusion.operators.activations import (
    ClampAttributes,
    EluAttributes,
    GeluAttributes,
    GpuClamp,
    GpuElu,
    GpuGelu,
    GpuHardSigmoid,
    GpuHardSwish,
    GpuLeakyRelu,
    GpuPRelu,
    GpuRelu,
    GpuSigmoid,
    GpuSilu,
    GpuSoftplus,
    GpuTanh,
    HardSigmoidAttributes,
    LeakyReluAttributes,
)
from dynamic_fusion.operators.arithmetic import GpuAdd, GpuDiv, GpuMaximum, GpuMinimum, GpuMul, GpuPow, GpuSub
from dynamic_fusion.operators.base import Operator, Options
from dynamic_fusion.operators.conversion import (
    CastAttributes,
    ConvertPolicy,
    DequantizeAttributes,
    GpuCast,
    GpuDequantize,
    GpuQuantize,
    GpuReinterpret,
    QuantizeAttributes,
    ReinterpretAttributes,
)
from dynamic_fusion.operators.elementwise import BinaryOperator, UnaryOperator, map_operands
from dynamic_fusion.operators.logic import (
    GpuEqual,
    GpuGreater,
    GpuGreaterEqual,
    GpuIsNan,
    GpuLess,
    GpuLessEqual,
    GpuLogicalAnd,
    GpuLogicalNot,
    GpuLogicalOr,
    GpuLogicalXor,
    GpuNotEqual,
    GpuWhere,
)
from dynamic_fusion.operators.maths import (
    GpuAbs,
    GpuCeil,
    GpuCos,
    GpuErf,
    GpuExp,
    GpuFloor,
    GpuLog,
    GpuNeg,
    GpuReciprocal,
    GpuRound,
    GpuRsqrt,
    GpuSign,
    GpuSin,
    GpuSqrt,
)
from dynamic_fusion.operators.matmul import (
    GpuMatMul,
    GpuMatMulSettings,
    GpuReshapeRhs,
    MatMulAttributes,
    ReshapeRhsAttributes,
)
from dynamic_fusion.operators.output import GpuOutput
from dynamic_fusion.operators.softmax import GpuSoftmax, SoftmaxAttributes

__all__ = [
    "FLOATS",
    "INTEGERS",
    "NUMBERS",
    "BinaryOperator",
    "BindingError",
    "CastAttributes",
    "ClWorkloadRuntime",
    "ClampAttributes",
    "Component",
    "ConvertPolicy",
    "DequantizeAttributes",
    "DeviceDescription",
    "DeviceError",
    "Drawing",
    "EluAttributes",
    "ErrorCode",
    "Expr",
    "FusionError",
    "GeluAttributes",
    "GpuAbs",
    "GpuAdd",
    "GpuCast",
    "GpuCeil",
    "GpuClamp",
    "GpuCos",
    "GpuDequantize",
    "GpuDiv",
    "GpuElu",
    "GpuEqual",
    "GpuErf",
    "GpuExp",
    "GpuFloor",
    "GpuGelu",
    "GpuGreater",
    "GpuGreaterEqual",
    "GpuHardSigmoid",
    "GpuHardSwish",
    "GpuIsNan",
    "GpuLeakyRelu",
    "GpuLess",
    "GpuLessEqual",
    "GpuLog",
    "GpuLogicalAnd",
    "GpuLogicalNot",
    "GpuLogicalOr",
    "GpuLogicalXor",
    "GpuMatMul",
    "GpuMatMulSettings",
    "GpuMaximum",
    "GpuMinimum",
    "GpuMul",
    "GpuNeg",
    "GpuNotEqual",
    "GpuOutput",
    "GpuPRelu",
    "GpuPow",
    "GpuQuantize",
    "GpuReciprocal",
    "GpuReinterpret",
    "GpuRelu",
    "GpuReshapeRhs",
    "GpuRound",
    "GpuRsqrt",
    "GpuSigmoid",
    "GpuSign",
    "GpuSilu",
    "GpuSin",
    "GpuSoftmax",
    "GpuSoftplus",
    "GpuSqrt",
    "GpuSub",
    "GpuTanh",
    "GpuTarget",
    "GpuWhere",
    "GpuWorkloadContext",
    "GpuWorkloadSketch",
    "HardSigmoidAttributes",
    "LeakyReluAttributes",
    "MatMulAttributes",
    "MatMulKernel",
    "MemoryType",
    "Operator",
    "Options",
    "Quantization",
    "QuantizeAttributes",
    "ReinterpretAttributes",
    "ReshapeRhsAttributes",
    "ReshapedRhs",
    "SoftmaxAttributes",
    "Status",
    "TensorInfo",
    "UnaryOperator",
    "ValidationError",
    "expr",
    "map_operands",
]


def __getattr__(name: str) -> object:
    if name != "ClWorkloadRuntime":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from dynamic_fusion.runtime.workload import ClWorkloadRuntime

    return ClWorkloadRuntime
