"""How nnhal reads and writes files, for the authors of adapters, drivers and commands too."""

from nnhal.files.inputs import snapshot, track_input
from nnhal.files.writer import check_outputs, write

__all__ = ["check_outputs", "snapshot", "track_input", "write"]
