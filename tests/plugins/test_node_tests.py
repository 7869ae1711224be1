"""ONNX's node tests through the provider."""

import warnings

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from nnhal_onnx import provider


def _plain(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def _failure(case, open_session):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = open_session(case.model.SerializeToString(), options)
        for inputs, outputs in case.data_sets:
            given = (_plain(x) for x in inputs)
            feed = {
                info.name: np.asarray(x) if isinstance(x, np.generic) else x
                for info, x in zip(case.model.graph.input, given, strict=False)
            }
            wanted = [_plain(output) for output in outputs]
            Runner.assert_similar_outputs(wanted, session.run(None, feed), case.rtol, case.atol)
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:300]
    return None


@pytest.mark.slow
def test_none_fails_that_the_host_passes_alone(tmp_path):
    def with_nnhal(model, options):
        chosen = {"devices": ["cpu"], "min_operations": 0, "report": tmp_path / "report"}
        return provider.session(model, options=chosen, session_options=options)

    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    passing = [case for case in cases if not _failure(case, onnxruntime.InferenceSession)]
    failures = {case.name: failure for case in passing if (failure := _failure(case, with_nnhal))}
    claimed = (tmp_path / "report").read_text().count("piece 0 on")
    print(f"{len(passing)} of {len(cases)} pass alone; nnhal took part in {claimed}")
    assert not failures, "\n".join(f"{name}: {failure}" for name, failure in failures.items())
    assert claimed > 0.8 * len(passing) > 1000
