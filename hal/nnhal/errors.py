"""The errors that nnhal raises."""

import re

# Control characters, those that reorder or break a line, and halves of surrogate pairs.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object, keep: str = "\n\t") -> str:
    """With escapes for what would steer a terminal. Any message may quote a model's names."""
    return _UNPRINTABLE.sub(lambda c: c[0] if c[0] in keep else ascii(c[0])[1:-1], str(text))


class Error(Exception):
    """Base of every error that nnhal raises.

    A driver passes `operation`, the index of the node at fault, and the host names that operator.
    """

    # The `nnhal_status` that it is to the runtime.
    _status = 9

    def __init__(self, message: str, *, operation: int | None = None) -> None:
        super().__init__(printable(message))
        self.operation = operation


class InvalidModelError(Error):
    """A model or its file is malformed."""

    _status = 1


class InvalidArgumentError(Error):
    """A call's arguments do not fit the model."""

    _status = 2


class UnsupportedError(Error):
    """A valid model needs something that nnhal, or the chosen devices, cannot do."""

    _status = 3


class DeviceUnavailableError(Error):
    """A device is unknown, or its hardware or library is absent."""

    _status = 4


class DriverError(Error):
    """A driver failed or broke its contract."""


class DeadlineExceededError(Error):
    """A call did not finish in time."""

    _status = 6


class DeviceMemoryError(DriverError):
    """A device has too little memory for this call."""

    _status = 5


# A subclass comes before its base.
KINDS: list[type[Error]] = [DeviceMemoryError, *Error.__subclasses__()]
_CANCELLED = 7
_BY_STATUS = {kind._status: kind for kind in KINDS} | {_CANCELLED: DeadlineExceededError}


def from_status(
    status: int, message: str, where: str, of_driver: bool, raised: BaseException | None = None
) -> BaseException:
    """The exception for a failure in C, or for one that Python code has `raised` on its behalf."""
    if raised is not None and not isinstance(raised, Error):
        return raised
    # The host has checked its graphs, so a driver that calls one malformed is at fault.
    malformed = where and of_driver and status == InvalidModelError._status
    kind = DriverError if malformed else _BY_STATUS.get(status, DriverError)
    if raised is not None:
        kind, message = DriverError if isinstance(raised, DriverError) else kind, str(raised)
    if status == DeviceMemoryError._status:
        kind = DeviceMemoryError if of_driver else InvalidArgumentError
    error = kind(message if message.startswith(where) else f"{where}: {message}")
    error.__cause__ = raised and raised.__cause__
    return error
