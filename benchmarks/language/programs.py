"""The models, and the files and programs that are made from them."""

import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import transformers

MODELS = ("SmolLM2-135M", "SmolLM2-360M")


def hub_name(model: str) -> str:
    return f"HuggingFaceTB/{model}-Instruct"


def pretrained(model: str, **settings: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(hub_name(model), **settings).eval()


def made_once(path: Path, write: Callable[[Path], object]) -> Path:
    """A file or a folder, which a run that is interrupted does not leave half made."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(partial := path.with_name(f"partial-{path.name}"))
        partial.rename(path)
    return path


@cache
def compile_c(program: Path, *arguments: str) -> Path:
    """Sources are named from this folder."""
    program = program.resolve()
    program.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-O2", "-pthread", "-o", str(program), *arguments]
    subprocess.run(command, check=True, cwd=Path(__file__).parent)
    return program
