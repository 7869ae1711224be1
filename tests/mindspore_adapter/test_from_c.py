"""Converted files through `nnhal-run`, against what MindSpore computed."""

import pytest

import nnhal
from tests.c_api.toolchain import run_in_c
from tests.custom.conftest import forget_definitions  # noqa: F401
from tests.hal.graphs import on
from tests.mindspore_adapter import cases, recorded
from tests.mindspore_adapter.test_recorded import assert_matches, define_scaled_sum


@pytest.mark.parametrize(
    ("case", "dynamic"), [("Cnn", True), ("Encoder", True), ("Loop", True), ("Mapped", False)]
)
def test_a_saved_program_gives_the_results_of_its_source(case, dynamic, tmp_path):
    define_scaled_sum()
    compiled = nnhal.compile(recorded.exported(case, dynamic), options=on("cpu"))
    compiled.save(path := tmp_path / "model.nnhal")
    for call, expected in enumerate(recorded.results(case, dynamic)[:2]):
        outputs, report = run_in_c(path, cases.inputs_of(case, call, dynamic), tmp_path)
        assert_matches([*outputs.values()], expected)
        assert {partition["device"] for partition in report["partitions"]} == {"cpu"}
