"""Which nodes a device runs."""

from nnhal import UnsupportedError, ops
from nnhal.driver import Deviation, Graph, Node
from nnhal_openvino.emitter import Emitter
from nnhal_openvino.library import core
from nnhal_openvino.lowerings import lowers
from nnhal_openvino.target import Target
from nnhal_openvino.translation import translate

# Seconds of work for each row.
_MOST_COMPARISONS = 2**28


def refusals(target: Target, graph: Graph) -> list[str | None]:
    """The CPU runs all that can be translated. Any other device is asked as well."""
    answers: dict[Node, str] = {}
    for node in graph.nodes:
        try:
            _check_groups(target, node)
            _check_range(target, node)
            _check_sorting(target, node)
            lowers.translate(Emitter(None, target.kind == "cpu"), [node], node.outputs)
        except UnsupportedError as refusal:
            answers[node] = str(refusal)
    if target.kind != "cpu":
        answers |= _query(target, [node for node in graph.nodes if node not in answers])
    return [answers.get(node) for node in graph.nodes]


def _check_groups(target: Target, node: Node) -> None:
    """In bfloat16, whose channels go in pairs, the CPU has given NaN for odd groups at random."""
    halves = target.kind == "cpu" and Deviation.HALF_FLOATS in target.traits.deviations
    if halves and isinstance(node.op, ops.Conv | ops.ConvTranspose) and node.op.groups > 1:
        outputs, *_, depth = node.inputs[1].type.static_shape
        if depth % 2 and (outputs, depth) != (node.op.groups, 1):
            raise UnsupportedError(f"groups of {depth} channels are unreliable in 16-bit floats")


def _check_range(target: Target, node: Node) -> None:
    """These are exact only through the range and the digits of float32."""
    op, source, result = node.op, node.inputs[0].dtype.kind, node.output.dtype.kind
    divides = isinstance(op, ops.Rem) or (isinstance(op, ops.Div) and result == "i")
    truncates = isinstance(op, ops.Cast) and (source, result) == ("f", "i")
    if (divides or truncates) and Deviation.HALF_FLOATS in target.traits.deviations:
        raise UnsupportedError(f"{op.name} would not be exact in 16-bit floats")


def _check_sorting(target: Target, node: Node) -> None:
    """The time of the CPU's stable sort grows with the length times `k`."""
    if target.kind == "cpu" and isinstance(node.op, ops.TopK):
        length, k = node.inputs[0].shape[node.op.axis], node.op.k
        if isinstance(length, int) and isinstance(k, int) and length * k > _MOST_COMPARISONS:
            raise UnsupportedError(f"OpenVINO sorts {k} of {length} elements in quadratic time")


def _query(target: Target, nodes: list[Node]) -> dict[Node, str]:
    """Asks about all of the nodes at once, and about halves only where something is missing."""
    read = {value for node in nodes for value in node.inputs}
    unread = [v for node in nodes for v in node.outputs if v not in read and v.type.size != 0]
    if not unread:
        return {}
    emit = Emitter({}, on_cpu=False)
    model = translate(emit, nodes, unread)
    try:
        taken = core().query_model(model, target.name, target.config)
        left = {op.get_type_name() for op in model.get_ops() if op.friendly_name not in taken}
        missing = ", ".join(sorted(left - {"Parameter", "Constant", "Result"}))
        reason = missing and f"OpenVINO's {target.name} cannot run {missing} here"
    except RuntimeError as error:
        reason = f"OpenVINO's {target.name} refuses it: {str(error).strip().splitlines()[-1]}"
    if not reason:
        return {}
    if len(nodes) == 1:
        return {nodes[0]: reason}
    half = len(nodes) // 2
    return _query(target, nodes[:half]) | _query(target, nodes[half:])
