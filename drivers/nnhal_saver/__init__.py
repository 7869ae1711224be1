"""The `saver` driver, which records its calls. `docs/recording.md` describes it."""

from nnhal_saver.driver import SaverDriver
from nnhal_saver.options import SaverOptions

__all__ = ["SaverDriver", "SaverOptions"]
