"""Walks graphs and functions, and hands each node to its lowering."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

import numpy as np
import onnx
from onnx import AttributeProto, helper

from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal.adapter import CustomLowering, Refusals, limits, rounding_once
from nnhal_onnx.builder import Body, Branch, Builder, Divergence, Site, require
from nnhal_onnx.custom import mapped_lowering, plain_attributes
from nnhal_onnx.divergence import Forks
from nnhal_onnx.dynamic_patterns import with_dynamic_products
from nnhal_onnx.ordering import needed, reads, subgraphs
from nnhal_onnx.registry import Lowering
from nnhal_onnx.rejoining import Region, find_region
from nnhal_onnx.resolution import HINTS, Meaning, domain_of, resolve
from nnhal_onnx.scope import REFUSED, Scope, versions_of
from nnhal_onnx.tensors import Foreign, TensorReader, type_name

# What Python and NumPy raise when a lowering meets inputs or attributes that do not fit together.
_MISFITS = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


class _Refused(Exception):
    """Abandons a node whose subgraph or function holds a refused one."""


class _Located(InvalidModelError):
    """An error that names its node already."""


class Translator:
    def __init__(self, b: Builder, model: onnx.ModelProto, reader: TensorReader) -> None:
        self._b, self._model, self._reader = b, model, reader
        self._functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
        self._refusals: Refusals | None = Refusals()
        self._surveyed: set[int] = set()
        self._lowered = 0
        self._forks = Forks(b, self._trial)
        # Keyed by identity, and holding the message so that its identity lasts: a subgraph may be
        # lowered several times, and its weights must be shared.
        self._constants: dict[int, tuple[Any, Value | Foreign]] = {}

    def translate(self, inputs: Mapping[str, Value]) -> Sequence[Any]:
        scope = Scope(versions_of(self._model.opset_import), ChainMap(dict(inputs)))
        results: Sequence[Any] = ()
        with suppress(_Refused):
            try:
                results = self._closed(self._model.graph, scope)
            except _Located as error:
                raise InvalidModelError(str(error)) from error.__cause__
        assert self._refusals is not None
        self._refusals.check("Export the model without them, or as functions of other operators.")
        return results

    @contextmanager
    def _trial(self) -> Iterator[None]:
        """Within it a refusal is raised at once, and not recorded."""
        refusals, self._refusals = self._refusals, None
        try:
            yield
        finally:
            self._refusals = refusals

    def _constant(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Value | Foreign:
        if id(tensor) not in self._constants:
            found = self._reader.read(tensor)
            value = found if isinstance(found, Foreign) else self._b.constant(found, copy=False)
            self._constants[id(tensor)] = tensor, value
        return self._constants[id(tensor)][1]

    def _graph(self, graph: onnx.GraphProto, outer: Scope, *inputs: Any) -> Sequence[Any]:
        scope = outer.child()
        for tensor in graph.initializer:
            scope.values[tensor.name] = self._constant(tensor)
        for sparse in graph.sparse_initializer:
            scope.values[sparse.values.name] = self._constant(sparse)
        require(len(inputs) <= len(graph.input), f"its body takes {len(graph.input)} inputs")
        scope.bind([info.name for info in graph.input[: len(inputs)]], inputs)
        outputs = [info.name for info in graph.output]
        nodes = with_dynamic_products(needed(graph.node, outputs), outputs)
        return self._nodes(nodes, scope, outputs)

    def _closed(self, graph: onnx.GraphProto, outer: Scope, *inputs: Any) -> Sequence[Any]:
        """As `_graph`, for one whose outputs must have fixed ranks: no divergence leaves it."""
        types = [info.type.tensor_type for info in graph.output]
        ranks = [len(t.shape.dim) if t.HasField("shape") else None for t in types]
        return self._forks.settle(partial(self._graph, graph, outer, *inputs), ranks)

    def _function(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        caller: Scope,
        inputs: Sequence[Any],
    ) -> Sequence[Any]:
        require(caller.depth < limits.NESTING.most, f"the function {function.name} calls itself")
        count = len(function.input)
        require(len(inputs) <= count, f"it takes {count} inputs, but has {len(inputs)}")
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        scope = Scope(
            {**caller.versions, **versions_of(function.opset_import)},
            attributes=defaults | caller.attributes_of(node),
            caller=caller.source_of(node),
            depth=caller.depth + 1,
        )
        scope.bind(function.input, [*inputs, *[None] * (count - len(inputs))])
        outputs = [
            name if used else "" for name, used in zip(function.output, node.output, strict=False)
        ]
        return self._nodes(needed(function.node, outputs), scope, outputs)

    def _nodes(
        self,
        nodes: Sequence[onnx.NodeProto],
        scope: Scope,
        outputs: Sequence[str],
        first: Branch | None = None,
    ) -> Sequence[Any]:
        """`first` stands in for the lowering of the first node."""
        # By the identity of the node that raised each.
        forks: dict[int, Divergence] = {}
        searched: set[int] = set()
        waiting = self._advance(nodes, scope, forks, first)
        while start := next((n for n in waiting if id(n) in forks and id(n) not in searched), None):
            region = self._region(waiting, start, scope, outputs, forks)
            searched.update(inside := set(map(id, region.nodes)))
            if region.results is not None:
                self._rejoin(forks[id(region.nodes[0])], region, scope)
                waiting = self._advance([n for n in waiting if id(n) not in inside], scope, forks)
        if waiting:
            self._diverge(forks[id(waiting[0])], waiting, scope, outputs)
        results = [scope[name] for name in outputs]
        if any(result is REFUSED for result in results):
            raise _Refused
        return results

    def _advance(
        self,
        nodes: Sequence[onnx.NodeProto],
        scope: Scope,
        forks: dict[int, Divergence],
        first: Branch | None = None,
    ) -> list[onnx.NodeProto]:
        """Lowers what it can. Gives the nodes that diverge, and those that depend on them."""
        waiting, unsettled = [], set[str]()
        for index, node in enumerate(nodes):
            if id(node) not in forks and not (unsettled and unsettled & reads(node)):
                try:
                    self._node(node, scope, None if index else first)
                    continue
                except Divergence as fork:
                    fork.source = fork.source or scope.source_of(node)
                    forks[id(node)] = fork
            waiting.append(node)
            unsettled.update(node.output)
        return waiting

    def _region(
        self,
        nodes: Sequence[onnx.NodeProto],
        start: onnx.NodeProto,
        scope: Scope,
        outputs: Sequence[str],
        forks: Mapping[int, Divergence],
    ) -> Region:
        def resumed(node: onnx.NodeProto, inner: Scope, branch: Branch | None) -> None:
            if branch is None and id(node) in forks:
                raise forks[id(node)]
            self._node(node, inner, branch)

        def search() -> list[Region]:
            with self._trial():
                return [find_region(self._b, resumed, nodes, start, scope, outputs)]

        region: Region = self._b.probe(search, ())[0]
        return region

    def _rejoin(self, fork: Divergence, region: Region, scope: Scope) -> None:
        """Binds the results of a region, whose first node raised `fork`."""
        outer, results = self._forks, region.results or ()
        # Inside a branch, outcomes multiply with those around them, and share their allowance.
        if self._refusals is not None or region.outcomes <= 2:
            self._forks = Forks(self._b, self._trial)
        try:
            lower = partial(self._diverge, fork, region.nodes, scope, results)
            scope.bind(results, self._forks.settle(lower, [None] * len(results)))
        finally:
            self._forks = outer

    def _diverge(
        self,
        fork: Divergence,
        nodes: Sequence[onnx.NodeProto],
        scope: Scope,
        outputs: Sequence[str],
    ) -> NoReturn:
        """Raises the divergence of the first node, with the others in each of its branches."""
        then, otherwise = (
            partial(self._resume, nodes, scope, outputs, branch)
            for branch in (fork.then, fork.otherwise)
        )
        raise Divergence(fork.condition, then, otherwise, fork.source)

    def _resume(
        self, nodes: Sequence[onnx.NodeProto], scope: Scope, outputs: Sequence[str], first: Branch
    ) -> Sequence[Any]:
        return self._nodes(nodes, scope.child(), outputs, first)

    def _node(self, node: onnx.NodeProto, scope: Scope, branch: Branch | None) -> None:
        self._attempt(node, scope, branch or partial(self._lower, node, scope))

    def _attempt(self, node: onnx.NodeProto, scope: Scope, lower: Branch) -> None:
        """Binds the node's outputs to what `lower` gives, or records why it cannot."""
        operator = f"{node.domain}.{node.op_type}" if domain_of(node) else str(node.op_type)
        source = scope.source_of(node)
        # Bodies are lowered again for each round and each branch, even those that add nothing.
        self._lowered += 1
        limits.OPERATORS.check(self._lowered, "the model")
        try:
            with self._b.source(source):
                scope.bind(node.output, lower())
            return
        except _Refused:
            pass
        except UnsupportedError as error:
            if self._refusals is None:
                raise
            self._refusals.add(operator, source, str(error))
        except _Located:
            raise
        except (InvalidModelError, *_MISFITS) as error:
            problem = str(error).replace(f" ({source}):", ":")
            if not isinstance(error, InvalidModelError):
                problem = f"its inputs and attributes do not fit together ({problem})"
            raise _Located(f"{operator} ({source}): {problem}") from error
        scope.bind(node.output, [REFUSED] * len(node.output))
        self._survey(node, scope)

    def _survey(self, node: onnx.NodeProto, scope: Scope) -> None:
        """Looks for more unknown operators inside a node that cannot be lowered."""
        inner = Scope(scope.versions, caller=scope.caller)
        nodes = [child for graph in subgraphs(node) for child in graph.node]
        if (function := self._local(node)) and id(function) not in self._surveyed:
            self._surveyed.add(id(function))
            versions = {**scope.versions, **versions_of(function.opset_import)}
            inner = Scope(versions, caller=scope.source_of(node))
            nodes += function.node
        for child in nodes:
            self._attempt(child, inner, partial(self._identify, child, inner))

    def _identify(self, node: onnx.NodeProto, scope: Scope) -> Sequence[Any]:
        if not (self._local(node) or mapped_lowering(node, scope.versions)):
            self._meaning(node, scope)
        raise _Refused

    def _local(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((domain_of(node), node.op_type, node.overload))

    def _meaning(self, node: onnx.NodeProto, scope: Scope) -> Meaning:
        domain = domain_of(node)
        require(bool(domain) or "" in scope.versions, "the model imports no opset for it")
        return resolve(domain, node.op_type, scope.versions.get(domain, 1))

    def _lower(self, node: onnx.NodeProto, scope: Scope) -> Sequence[Any]:
        if mapped := mapped_lowering(node, scope.versions):
            return self._custom(mapped, node, scope)
        function, attributes = self._local(node), scope.attributes_of(node)
        meaning = None if function else self._meaning(node, scope)
        if meaning:
            meaning.check(attributes)
        if any(scope[name] is REFUSED for name in reads(node)):
            raise _Refused
        inputs = [scope[name] for name in node.input]
        if function:
            known = {*function.attribute, *(default.name for default in function.attribute_proto)}
            if unknown := sorted(attributes.keys() - known):
                raise UnsupportedError(f"the attribute '{unknown[0]}' is unknown")
            return self._function(function, node, scope, inputs)
        assert meaning is not None
        lower = partial(self._operator, meaning, node, scope, attributes)
        if meaning.lowering and meaning.lowering.any_input:
            return lower(inputs)
        _require_tensors(inputs)
        # The nodes of a subgraph are operators of their own.
        return lower(inputs) if any(subgraphs(node)) else rounding_once(self._b, lower, inputs)

    def _operator(
        self,
        meaning: Meaning,
        node: onnx.NodeProto,
        scope: Scope,
        attributes: Mapping[str, AttributeProto],
        inputs: Sequence[Any],
    ) -> Sequence[Any]:
        def expand() -> Sequence[Any]:
            return self._function(meaning.body(node, attributes, inputs), node, scope, inputs)

        if meaning.lowering is None:
            return expand()
        keywords = {n: self._decode(x, scope) for n, x in attributes.items() if n not in HINTS}
        self._b.site = Site(meaning.version, node.output, expand)
        results = self._call(meaning.lowering, [*inputs], keywords)
        return results if isinstance(results, tuple | list) else [results]

    def _custom(self, mapped: CustomLowering, node: onnx.NodeProto, scope: Scope) -> Sequence[Any]:
        if any(scope[name] is REFUSED for name in reads(node)):
            raise _Refused
        _require_tensors(inputs := [scope[name] for name in node.input])
        decoded = {name: self._decode(x, scope) for name, x in scope.attributes_of(node).items()}
        return mapped(self._b, inputs, plain_attributes(mapped, decoded))

    def _call(self, lowering: Lowering, inputs: list[Any], keywords: dict[str, Any]) -> Any:
        count = len(lowering.inputs)
        arguments = inputs + [None] * (count - len(inputs))
        while len(arguments) > count and not lowering.variadic:
            require(arguments.pop() is None, f"it takes {count} inputs, but has {len(inputs)}")
        for i, parameter in enumerate(lowering.inputs):
            if parameter.name in keywords:
                given = keywords.pop(parameter.name)
                arguments[i] = self._b.constant(given, np.int64 if given == [] else None)
            optional = parameter.default is not parameter.empty or "None" in str(
                parameter.annotation
            )
            require(
                optional or arguments[i] is not None, f"its input '{parameter.name}' is missing"
            )
        return lowering.function(self._b, *arguments, **keywords)

    def _decode(self, attribute: AttributeProto, scope: Scope) -> Any:
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.GRAPH:
            lower, inline = (partial(how, value, scope) for how in (self._closed, self._graph))
            return Body(value, lower, inline, scope.symbols)
        if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            return self._constant(value)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def _require_tensors(inputs: Sequence[Any]) -> None:
    for value in inputs:
        if isinstance(value, Foreign):
            raise UnsupportedError(f"tensors of type {type_name(value.code)} are not supported")
        require(value is None or isinstance(value, Value), "an input is not a tensor")
