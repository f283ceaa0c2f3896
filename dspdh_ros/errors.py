"""The errors that users can act on. Each message names the cause and, where there is one, the fix."""


class DspdhError(Exception):
    """The base class of every error that this package raises on purpose."""


class FrameError(DspdhError):
    """One depth image or camera description cannot be used. The next one may be fine."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        """A short, fixed name under which faults of this sort are counted."""

    def __str__(self) -> str:
        return str(self.args[1])


class ModelError(DspdhError):
    """A model folder or checkpoint is missing, damaged or too new."""


class DeviceError(DspdhError):
    """The device that was asked for is not there, or has failed."""


class RobotError(DspdhError):
    """A robot description cannot be used."""


class RecordingError(DspdhError):
    """A recording cannot be read."""
