import numpy as np
import torch

import nnhal
from nnhal import ops
from nnhal.driver import NativeDriver, OpenDevice, register, unregister


class CoreOnly(NativeDriver):
    """The `cpu` library, as a C driver that knows no composite."""

    def __init__(self):
        super().__init__(OpenDevice("cpu").info.library)
        self.name, self.ran, self.refused = "core", set(), set()

    def support(self, device, settings, graph):
        answers = zip(graph.nodes, super().support(device, settings, graph), strict=True)
        self.refused |= {n.op.name for n in graph.nodes if isinstance(n.op, ops.Composite)}
        return ["not core" if n.op.name in self.refused else answer for n, answer in answers]

    def prepare(self, context, graph):
        self.ran |= {type(node.op) for node in graph.nodes}
        return super().prepare(context, graph)


class Transformer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(50, 32)
        layer = torch.nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
        self.encoder = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = torch.nn.Linear(32, 50)

    def forward(self, tokens):
        mask = torch.nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        return self.head(self.encoder(self.embedding(tokens), mask, is_causal=True)).softmax(-1)


def test_a_driver_with_only_core_operators_runs_a_transformer():
    torch.manual_seed(0)
    module, tokens, driver = Transformer().eval(), torch.randint(50, (2, 9)), CoreOnly()
    register(driver)
    try:
        options = nnhal.Options(devices=["core"], fallback=False)
        compiled = nnhal.compile(module, (tokens,), options=options)
    finally:
        unregister("core")
    expected = module(tokens).detach().numpy()
    assert expected.std() > 0.005
    np.testing.assert_allclose(compiled(tokens), expected, atol=1e-4 * expected.max())
    assert {partition.device for partition in compiled.report.partitions} == {"core"}
    assert {"Attention", "Gelu", "LayerNorm", "Linear", "Softmax"} <= driver.refused
    assert ops.MatMul in driver.ran and not any(issubclass(op, ops.Composite) for op in driver.ran)
