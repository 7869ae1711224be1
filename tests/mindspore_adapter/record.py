"""Records the cases that the archive lacks. Any names given are recorded anew. Needs MindSpore."""

import gc
import io
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import mindspore as ms
import numpy as np

from tests.mindspore_adapter import cases, recorded
from tests.mindspore_adapter.cells import cell_of


def without_paths(model):
    for primitive in model.primitives:
        for attribute in primitive.attribute:
            if attribute.name == "imply_path":
                attribute.s = b""


def export(case, dynamic, name):
    examples = [
        ms.Tensor(
            shape=[None if isinstance(n, str) else n for n in cases.SHAPES[key]], dtype=x.dtype
        )
        if dynamic and any(isinstance(n, str) for n in cases.SHAPES[key])
        else x
        for key, x in ((key, ms.Tensor(array)) for key, array in cases.inputs_of(case).items())
    ]
    ms.export(
        cell_of(case), *examples, file_name=name, file_format="MINDIR", custom_func=without_paths
    )


def run(case, dynamic):
    cell, arrays = cell_of(case), {}
    cell = cell.compile_and_run if case in cases.COMPILED else cell
    for call in range(6 if case in cases.NETWORKS else 1 + dynamic):
        result = cell(*map(ms.Tensor, cases.inputs_of(case, call, dynamic).values()))
        arrays |= {
            f"{call}.{i}": x.numpy().copy() for i, x in enumerate(recorded.flattened(result))
        }
    return arrays


def record(case, dynamic, name):
    export(case, dynamic, name)
    try:
        arrays = {} if case in cases.REFUSED else run(case, dynamic)
    except (RuntimeError, ValueError):
        if case not in cases.MINT:
            raise
        arrays = {}
    np.savez(name, **arrays)


def main(anew):
    # Each export collects garbage.
    gc.freeze()
    old = recorded.files() if recorded.ARCHIVE.exists() else {}
    wanted = [(case, False) for case in [*cases.STATIC, *cases.RANDOM, *cases.REFUSED]]
    failed = False
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for case, dynamic in wanted + [(case, True) for case in cases.DYNAMIC]:
            name = recorded.stem(case, dynamic)
            if f"{name}.npz" in old and case not in anew:
                for suffix in (".mindir", ".npz"):
                    Path(name + suffix).write_bytes(old[name + suffix])
                continue
            try:
                record(case, dynamic, name)
            except Exception as error:
                failed = True
                print(f"{case}: {error!s:.400}", flush=True)
        # The size in KiB from which weights get files of their own.
        with mock.patch("mindspore.train.serialization.TOTAL_SAVE", 0):
            export("Cnn", False, "split")
        with tarfile.open(recorded.ARCHIVE, "w:xz") as archive:
            for path in sorted([*Path().glob("*.*"), *Path().glob("*_variables/*")]):
                member = tarfile.TarInfo(str(path))
                member.size = path.stat().st_size
                archive.addfile(member, io.BytesIO(path.read_bytes()))
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
