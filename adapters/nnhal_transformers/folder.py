"""Tells a folder from a stand-in's `save` from any other."""

import os

SETTINGS = "nnhal.json"


def is_saved(folder: str | os.PathLike[str]) -> bool:
    return os.path.exists(os.path.join(folder, SETTINGS))
