import pytest
import torch
from torch.nn import functional

import nnhal
from tests.distributions import assert_alike
from tests.torch_adapter.checking import CPU, Function, compiled

X = torch.linspace(0.1, 0.5, 40_000).reshape(10_000, 2, 2)
DRAWS = {
    "rand": lambda x: torch.rand(x.shape),
    "rand_like": lambda x: torch.rand_like(x, dtype=torch.float64),
    "randn_like": torch.randn_like,
    "complex": lambda x: torch.randn(x.shape, dtype=torch.complex64).abs(),
    "normal": lambda x: torch.normal(x, 2.0),
    "normal_": lambda x: torch.empty_like(x).normal_(1, 3),
    "uniform_": lambda x: torch.empty_like(x).uniform_(-2, 3),
    "exponential_": lambda x: torch.empty_like(x).exponential_(4),
    "cauchy_": lambda x: torch.empty_like(x).cauchy_(),
    "log_normal_": lambda x: torch.empty_like(x).log_normal_(0, 0.5),
    "geometric_": lambda x: torch.empty_like(x).geometric_(0.3),
    "random_": lambda x: torch.empty_like(x).random_(6),
    "bernoulli": torch.bernoulli,
    "bernoulli_": lambda x: torch.empty_like(x).bernoulli_(0.8),
    "randint": lambda x: torch.randint(-3, 4, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 5),
    "randperm": lambda x: torch.randperm(len(x)) - torch.arange(len(x)),
    "multinomial": lambda x: torch.multinomial(torch.tensor([1, 0, 5, 2, 0.0]), len(x), True),
    "no replacement": lambda x: torch.multinomial(x.flatten(1) * torch.arange(4) ** 2, 3).diff(),
    "gumbel_softmax": lambda x: functional.gumbel_softmax(x),
    "dropout": lambda x: functional.dropout(x, 0.3),
    "dropout1d": lambda x: functional.dropout1d(x.clone(), 0.6, inplace=True).sum(2),
    "alpha_dropout": lambda x: functional.alpha_dropout(x, 0.3, training=True),
    "independent": lambda x: torch.randn_like(x) - torch.randn_like(x),
}


def test_distributions_are_pytorchs():
    module = Function(lambda x: {name: draw(x) for name, draw in DRAWS.items()}).eval()
    before = torch.get_rng_state()
    model = compiled(module, X, options=CPU)
    assert torch.equal(before, torch.get_rng_state())
    first, second, theirs = model(X), model(X), module(X)
    for name in DRAWS:
        print(name)
        assert_alike(first[name], theirs[name])
        assert not torch.equal(first[name], second[name])


def test_dropout_counts_as_meant_only_in_a_module_that_is_in_eval():
    module = torch.nn.Sequential(torch.nn.Dropout(0.25))
    with pytest.raises(nnhal.UnsupportedError, match=r"call eval\(\)"):
        nnhal.convert(module, (X,))
    module.eval()[0].train()
    assert_alike(nnhal.compile(module, (X,))(X), module(X))


def test_torch_compile_follows_the_global_seed():
    noisy = torch.compile(lambda x: x + torch.randn_like(x), backend="nnhal", fullgraph=True)
    with torch.random.fork_rng():
        first, second = (torch.manual_seed(3) and noisy(X) for _ in range(2))
        assert torch.equal(first, second) and not torch.equal(first, noisy(X))
    assert_alike(first, X + torch.randn_like(X))
