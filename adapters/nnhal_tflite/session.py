"""One subgraph with its tensors, in the life cycle of LiteRT: resize, allocate, fill, invoke."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import nnhal
from nnhal import Builder, UnsupportedError, Value
from nnhal.adapter import Array, Expr
from nnhal_tflite.boundary import add_input, as_output, symbolic_shape
from nnhal_tflite.errors import BadCallError, FailedRunError, raising
from nnhal_tflite.file import tensors
from nnhal_tflite.file.records import File, Tensor
from nnhal_tflite.lowering.translator import Translator, variable_name
from nnhal_tflite.variables import resource_variables, variable_tensors


@dataclass(frozen=True)
class _Program:
    """Variables are inputs and outputs of the model, so that signatures can share them."""

    key: object
    compiled: nnhal.CompiledModel
    values: dict[int, Value]
    reads: list[str]
    writes: list[str]
    outputs: list[int]


class Session:
    def __init__(
        self,
        file: File,
        index: int,
        options: nnhal.Options,
        variables: dict[str, Array],
        keep_all: bool,
    ) -> None:
        self.subgraph = file.subgraphs[index]
        self.shapes = [tensor.shape for tensor in self.subgraph.tensors]
        self._file, self._index, self._options = file, index, options
        self._variables, self._keep_all = variables, keep_all
        self._variable_tensors: dict[str, Value] = {}
        self._arrays: dict[int, Array] = {}
        self._program: _Program | None = None
        self._allocated = False

    def tensor(self, index: int) -> Tensor:
        if not 0 <= index < len(self.shapes):
            raise BadCallError(
                f"Invalid tensor index {index}: there are {len(self.shapes)} tensors"
            )
        return self.subgraph.tensors[index]

    def resize(self, index: int, shape: tuple[int, ...], strict: bool) -> None:
        tensor = self.tensor(index)
        if index not in self.subgraph.inputs:
            raise BadCallError(
                f"Cannot resize tensor {index} ('{tensor.name}'): it is not an input"
            )
        if min(shape, default=0) < 0:
            raise BadCallError(
                f"Cannot resize '{tensor.name}' to {list(shape)}: a size is negative"
            )
        if strict and not _fits(shape, tensor):
            raise FailedRunError(
                f"Cannot resize '{tensor.name}' to {list(shape)}: with `strict`, only the sizes "
                f"that are -1 in {list(tensor.signature)} can change"
            )
        if shape != self.shapes[index]:
            self.shapes[index], self._allocated = shape, False

    def allocate(self) -> None:
        if self._allocated:
            return
        with raising(RuntimeError):
            if self._program is None:
                self._variable_tensors = variable_tensors(self._file, self._index)
                for name, first in resource_variables(self._file, self._index).items():
                    self._variables.setdefault(name, np.array(first.data))
            self.reset_variables()
            program = self._current()
            self._infer_shapes(program)
        for index in (*self.subgraph.inputs, *program.outputs):
            if index not in self._arrays or self._arrays[index].shape != self.shapes[index]:
                self._arrays[index] = np.zeros(self.shapes[index], program.values[index].dtype)
        self._allocated = True

    def reset_variables(self) -> None:
        for name, first in self._variable_tensors.items():
            self._variables[name] = np.array(first.data)

    def array(self, index: int) -> Array:
        """The tensor's own memory."""
        tensor, name = self.tensor(index), variable_name(self._index, index)
        if name in self._variables and index not in self.subgraph.inputs:
            return self._variables[name]
        if index in self._arrays and self._arrays[index].shape == self.shapes[index]:
            return self._arrays[index]
        if tensor.data.size:
            with raising(ValueError):
                return tensors.content(tensor)
        if not self._allocated:
            raise BadCallError(f"Tensor {index} is unallocated. Call allocate_tensors() first.")
        raise BadCallError(
            f"Tensor {index} ('{tensor.name}') is an intermediate result, which is not kept. "
            "Pass experimental_preserve_all_tensors=True to read it."
        )

    def invoke(self) -> None:
        if not self._allocated:
            raise FailedRunError(
                "Invoke called on model that is not ready. Call allocate_tensors()."
            )
        with raising(RuntimeError):
            program = self._current()
            inputs = {f"input_{index}": self._arrays[index] for index in self.subgraph.inputs}
            results = program.compiled.run(inputs | {n: self._variables[n] for n in program.reads})
        for name in program.writes:
            self._variables[name] = results[f"next {name}"]
        for index in program.outputs:
            self._arrays[index] = results[f"output_{index}"]
            self.shapes[index] = self._arrays[index].shape

    def _current(self) -> _Program:
        """The program for the present shapes. One serves all that fit the file's signatures."""
        inputs = [self.subgraph.tensors[index] for index in self.subgraph.inputs]
        fixed = [self.shapes[tensor.index] for tensor in inputs]
        variables = {name: (array.dtype, array.shape) for name, array in self._variables.items()}
        if self._program and self._program.key == (fixed, variables):
            return self._program
        if all(map(_fits, fixed, inputs)):
            if self._program and self._program.key == (None, variables):
                return self._program
            try:
                return self._compile((None, variables), symbolic=True)
            except UnsupportedError:
                if not any(-1 in tensor.signature for tensor in inputs):
                    raise
        return self._compile((fixed, variables), symbolic=False)

    def _compile(self, key: object, *, symbolic: bool) -> _Program:
        b, root, subgraph = Builder(), self._index, self.subgraph
        translator = Translator(self._file, b)
        with translator.refusing(root):
            inputs = {}
            for index in subgraph.inputs:
                name, tensor = f"input_{index}", subgraph.tensors[index]
                shape = symbolic_shape(name, tensor) if symbolic else self.shapes[index]
                inputs[index] = add_input(b, name, tensor, shape)
            before = {}
            for name, array in self._variables.items():
                first = self._variable_tensors.get(name)
                grid = first.quantization if first else None
                before[name] = b.input(name, array.dtype, array.shape, grid)
            translator.variables.update(before)
            items = translator.lower(root, [inputs[index] for index in subgraph.inputs])
            values = {index: item for index, item in items.items() if isinstance(item, Value)}
            for index in subgraph.outputs:
                name = subgraph.tensors[index].name
                values[index] = as_output(name, translator.read(root, index, items))
        kept = dict.fromkeys(values if self._keep_all else subgraph.outputs)
        outputs = [index for index in kept if index not in inputs]
        for index in outputs:
            b.output(f"output_{index}", values[index])
        writes = [name for name, last in translator.variables.items() if last != before.get(name)]
        for name in writes:
            b.output(f"next {name}", translator.variables[name])
        compiled = nnhal.compile(b.build(), options=self._options)
        if self._program:
            self._program.compiled.close()
        self._program = _Program(key, compiled, values, list(before), writes, outputs)
        return self._program

    def _infer_shapes(self, program: _Program) -> None:
        """Shapes that depend on the data stay as they are until a run."""
        sizes = {
            str(dim): size
            for index in self.subgraph.inputs
            for dim, size in zip(program.values[index].shape, self.shapes[index], strict=True)
            if isinstance(dim, Expr)
        }
        for index, value in program.values.items():
            if all(symbol.name in sizes for symbol in value.type.symbols):
                self.shapes[index] = value.type.sized(sizes).static_shape


def _fits(shape: tuple[int, ...], tensor: Tensor) -> bool:
    pairs = zip(shape, tensor.signature, strict=False)
    return len(shape) == len(tensor.signature) and all(free in (-1, size) for size, free in pairs)
