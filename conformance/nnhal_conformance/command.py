"""The `nnhal conform` command."""

import argparse
from pathlib import Path

import nnhal
from nnhal_conformance.arguments import FLAGS


class ConformCommand:
    help = "Test a device against the conformance suite, and certify it."

    def configure(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("--device", action="append", default=[], metavar="NAME", help="repeatable, to compare")
        for name, options in FLAGS.items():
            add(f"--{name}", **options)
        add("--repeat", type=Path, metavar="FOLDER", help="run one saved case")
        add("--list", action="store_true", help="print the names of the cases, and run none")
        add = parser.add_argument_group("reports").add_argument
        add("--json", action="store_true", help="print the result as JSON")
        add("--junit", type=Path, metavar="FILE", help="write JUnit XML")
        add("--html", type=Path, metavar="FILE", help="write a page with a matrix of the results")
        add(
            "--certificate", type=Path, metavar="FILE", help="write a certificate; needs a full run"
        )
        add("--sign", type=Path, metavar="KEY", help="sign it with this Ed25519 key, in PEM")

    def run(self, args: argparse.Namespace) -> int:
        # Every `nnhal --help` loads this module, also where the extra is not installed.
        try:
            from nnhal_conformance.conform import conform
        except ModuleNotFoundError as error:
            raise nnhal.UnsupportedError(
                f"`nnhal conform` needs {error.name}: pip install 'nnhal[conformance]'"
            ) from None
        return conform(args)
