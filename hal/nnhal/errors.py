"""The errors that nnhal raises."""


class Error(Exception):
    """Base of every error that nnhal raises.

    A driver passes `operation`, the index of the node at fault, and the host names that operator.
    """

    def __init__(self, message: str, *, operation: int | None = None) -> None:
        super().__init__(message)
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
