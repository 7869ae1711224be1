"""Writes a project from a folder of templates."""

import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nnhal.driver.abi import get_include
from nnhal.errors import InvalidArgumentError
from nnhal.files import write

CMAKE_PACKAGE = Path(get_include()).with_name("cmake")
_TEMPLATES = Path(__file__).with_name("templates")
_PLACEHOLDER = re.compile(r"@([A-Z_]+)@")


def render(template: str, values: Mapping[str, str]) -> dict[str, str]:
    """The `*.in` files under `templates/<template>`, by path and without that suffix.

    `@KEY@` in a path or a text becomes `values[KEY]`.
    """

    def fill(text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: values[match[1]], text)

    root = _TEMPLATES / template
    return {
        fill(str(path.relative_to(root).with_suffix(""))): fill(path.read_text("utf-8"))
        for path in sorted(root.rglob("*.in"))
    }


def headers() -> dict[str, str]:
    """A copy of the C headers and their CMake package, under `third_party/nnhal`.

    With it a project builds where nnhal cannot be imported, as in pip's isolated builds, and never
    names nnhal as a requirement. The ABI only grows, so the copy stays valid.
    """
    paths = [*Path(get_include()).rglob("*.h"), *CMAKE_PACKAGE.glob("nnhalConfig*.cmake")]
    return {
        f"third_party/nnhal/{path.relative_to(CMAKE_PACKAGE.parent)}": path.read_text("utf-8")
        for path in sorted(paths)
    }


def create(folder: Path, files: Mapping[str, str]) -> None:
    """Writes all of `files`, or none, in a folder that is absent or empty."""
    try:
        existed = folder.exists()
        if existed and (not folder.is_dir() or any(folder.iterdir())):
            raise InvalidArgumentError(
                f"{folder} exists and is not an empty folder. Remove it, or choose another name."
            )
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                write(folder / name, text, durable=False)
        except BaseException:
            _remove(folder, files, keep_folder=existed)
            raise
    except OSError as error:
        raise InvalidArgumentError(f"cannot write {folder}: {error.strerror}") from None


def _remove(folder: Path, files: Mapping[str, str], *, keep_folder: bool) -> None:
    for path in {folder / Path(name).parts[0] for name in files}:
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    if not keep_folder:
        with suppress(OSError):
            folder.rmdir()
