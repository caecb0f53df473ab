"""The verdict of a check, and the errors that the library raises."""

import enum

import attrs


class ErrorCode(enum.Enum):
    """Why a check failed."""

    OK = enum.auto()
    RUNTIME_ERROR = enum.auto()
    UNSUPPORTED_EXTENSION_USE = enum.auto()


@attrs.frozen
class Status:
    """The result of `is_supported_op` or `validate_op`: true when the operator is accepted."""

    code: ErrorCode = ErrorCode.OK
    description: str = ""

    def __bool__(self) -> bool:
        return self.code is ErrorCode.OK


class FusionError(Exception):
    """Base of every error that the library raises."""


class ValidationError(FusionError):
    """An operator or a tensor was refused; `status` holds the verdict."""

    def __init__(self, description: str, code: ErrorCode = ErrorCode.RUNTIME_ERROR) -> None:
        super().__init__(description)
        self.status = Status(code, description)


class BindingError(FusionError):
    """The arrays given to a runtime do not fit its sketch."""


class DeviceError(FusionError):
    """No device works, or the device could not build, hold or run the work."""


def require(condition: object, description: str) -> None:
    """Refuse with `description` unless `condition` holds."""
    if not condition:
        raise ValidationError(description)
