"""onnxruntime-genai, in a folder of its own."""

import subprocess
import sys
from pathlib import Path

from benchmarks.language.programs import hub_name, made_once

PACKAGE = "onnxruntime-genai==0.18.0"


def _python(folder: Path) -> list[str]:
    def install(path: Path) -> None:
        arguments = ["install", "--quiet", "--no-deps", f"--target={path}", PACKAGE]
        subprocess.run([sys.executable, "-m", "pip", *arguments], check=True)

    return ["env", f"PYTHONPATH={made_once(folder / 'genai/packages', install)}", sys.executable]


def timer(folder: Path) -> list[str]:
    return [*_python(folder), str(Path(__file__).with_name("genai_timer.py"))]


def model_folder(folder: Path, model: str, precision: str) -> Path:
    """With the builder's defaults, but that only the last token of a prompt gets logits."""

    def build(path: Path) -> None:
        from huggingface_hub.constants import HF_HUB_CACHE

        arguments = ["-m", hub_name(model), "-o", str(path), "-p", precision, "-e", "cpu"]
        arguments += ["-c", HF_HUB_CACHE, "--extra_options", "prune_lm_head=true", "hf_token=false"]
        builder = [*_python(folder), "-m", "onnxruntime_genai.models.builder"]
        subprocess.run([*builder, *arguments], check=True, stdout=subprocess.DEVNULL)

    return made_once(folder / model / f"genai-{precision}", build)
