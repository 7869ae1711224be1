"""Each runtime behind one interface: a file and a thread count give a function of named inputs."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy.typing as npt

Inputs = Mapping[str, npt.NDArray[Any]]
Runner = Callable[[Inputs], Sequence[npt.NDArray[Any]]]

# Both peers read these when they are imported, and then send nothing.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def nnhal(path: Path, threads: int, **fields: Any) -> Runner:
    import nnhal

    options = nnhal.Options(**{"devices": ["cpu"], "fallback": False, "threads": threads, **fields})
    compiled = nnhal.compile(path, options=options)
    return lambda inputs: list(compiled.run(inputs).values())


def onnxruntime(path: Path, threads: int, exact_int8: bool = False, plugin: bool = False) -> Runner:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.x64quantprecision", str(int(exact_int8)))
    if plugin:
        from nnhal_onnx import provider

        session = provider.session(path, options={"devices": ["cpu"]}, session_options=options)
    else:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def openvino(path: Path, threads: int, precision: str = "f32") -> Runner:
    import openvino

    # It would pick bfloat16 by itself on a CPU that has it.
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda inputs: request.infer(list(inputs.values()), share_inputs=True).to_tuple()


def litert(path: Path, threads: int, reference: bool = False, plugin: bool = False) -> Runner:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    delegates = []
    if plugin:
        from nnhal_tflite import delegate_path

        delegates.append(load_delegate(delegate_path(), {"devices": "cpu"}))
    interpreter = Interpreter(
        str(path),
        num_threads=threads,
        experimental_op_resolver_type=kernels,
        experimental_delegates=delegates,
    )
    interpreter.allocate_tensors()
    sources = [entry["index"] for entry in interpreter.get_input_details()]
    results = [entry["index"] for entry in interpreter.get_output_details()]

    def run(inputs: Inputs) -> list[npt.NDArray[Any]]:
        for index, array in zip(sources, inputs.values(), strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return run


def eager(module: Any, threads: int) -> Runner:
    import torch

    torch.set_num_threads(threads)

    def run(inputs: Inputs) -> list[npt.NDArray[Any]]:
        with torch.inference_mode():
            results = module(*map(torch.from_numpy, inputs.values()))
        return [r.numpy() for r in (results if isinstance(results, tuple) else [results])]

    return run
