"""nnhal as an external delegate of LiteRT. See docs/plugins.md."""

from nnhal import plugin


def delegate_path() -> str:
    """The library for LiteRT's `load_delegate`."""
    return plugin.library_path("delegate")
