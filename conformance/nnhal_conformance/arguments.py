"""The flags that `nnhal conform` and the pytest plugin share. This module imports nothing heavy."""

import argparse
import json
from contextlib import suppress
from pathlib import Path
from typing import Any


def _names(text: str) -> list[str]:
    return text.split(",")


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got '{text}'")
    with suppress(ValueError):
        return name, json.loads(value)
    return name, value


def options_for(device: str, given: list[tuple[str, Any]]) -> dict[str, Any]:
    """Those of the `--driver-option` flags that are for the device's driver."""
    own = f"{device.partition(':')[0]}."
    return {
        key.removeprefix(own): value
        for key, value in given
        if key.startswith(own) or "." not in key
    }


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number, got '{text}'")


def _listed(metavar: str, help: str) -> dict[str, Any]:
    return {"action": "extend", "type": _names, "default": [], "metavar": metavar, "help": help}


FLAGS: dict[str, dict[str, Any]] = {
    "driver": {
        "metavar": "SOURCE",
        "help": "a driver that is not installed: its shared library, or MODULE:CLASS",
    },
    "remote": {
        "metavar": "COMMAND",
        "help": "starts nnhal-agent where the driver lives, such as 'ssh board nnhal-agent'",
    },
    "driver-option": {
        "action": "append",
        "type": _option,
        "default": [],
        "metavar": "[DRIVER.]NAME=VALUE",
        "help": "a driver's own option; the value is JSON, or else a string",
    },
    "profile": _listed(
        "NAME",
        "fail unless a full run meets it: "
        "core, vision, transformer, language, quantized, float16 or int8",
    ),
    "quick": {"action": "store_true", "help": "a tenth of the cases"},
    "op": _listed("NAME", "only these operators, blocks or checks of the contract, or `graph`"),
    "dtype": _listed("TYPE", "only these element types, such as float32 or qint8"),
    "case": _listed("NAME", "only these cases, such as Conv/float32/7"),
    "seed": {"type": int, "default": 0, "help": "another seed gives other cases (default: 0)"},
    "timeout": {
        "type": _seconds,
        "default": 120.0,
        "metavar": "SECONDS",
        "help": "after which a case counts as hung (default: 120)",
    },
    "failures": {
        "type": Path,
        "default": Path("nnhal-failures"),
        "metavar": "FOLDER",
        "help": "where shrunk cases are saved (default: nnhal-failures)",
    },
}
