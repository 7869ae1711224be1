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

    def __init__(self, message: str, *, operation: int | None = None) -> None:
        super().__init__(printable(message))
        self.operation = operation


class InvalidModelError(Error):
    """A model or its file is malformed."""


class InvalidArgumentError(Error):
    """A call's arguments do not fit the model."""


class UnsupportedError(Error):
    """A valid model needs something that nnhal, or the chosen devices, cannot do."""


class DeviceUnavailableError(Error):
    """A device is unknown, or its hardware or library is absent."""


class DriverError(Error):
    """A driver failed or broke its contract."""


class DeadlineExceededError(Error):
    """A call did not finish in time."""
