"""What the delegate's library calls."""

from nnhal.plugin import Request, answering, claim, compile_and_offer
from nnhal_tflite.delegate.graph import LiteGraph


@answering
def check_options(request: Request) -> None:
    """Reading the request has done that."""


@answering
def claim_nodes(request: Request) -> None:
    if numbers := [node["number"] for node in request.subject["nodes"]]:
        # A delegate is not told the subgraph's outputs, but they are those of all nodes together.
        outputs = {tensor for group in request.preview(numbers) for tensor in group["outputs"]}
        claim(request, LiteGraph(request.subject, outputs, request.preview))


@answering
def compile_again(request: Request) -> None:
    """For inputs that have been resized."""
    subject = request.subject
    graph = LiteGraph(subject, subject["outputs"], request.preview)
    group = tuple(sorted(graph.positions[number] for number in subject["piece"]))
    compile_and_offer(request, graph.convert_at(*graph.parts(group), symbolic=False), ())
