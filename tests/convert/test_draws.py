"""Random numbers have PyTorch's distributions, and their samples PyTorch's gradients."""

import jax
import numpy as np
import pytest
from scipy import stats

import fvjp
from tests.convert.agreement import Program, torch, weights_of

D, F = torch.distributions, torch.nn.functional
COUNT = 4000

REPARAMETRIZED = {
    "Normal": lambda x: D.Normal(x, x).rsample(),
    "Uniform": lambda x: D.Uniform(-x, x * x).rsample(),
    "Exponential": lambda x: D.Exponential(x).rsample(),
    "Laplace": lambda x: D.Laplace(x, x).rsample(),
    "Gamma": lambda x: D.Gamma(x, 2.0).rsample(),
    "Beta": lambda x: D.Beta(x, 0.7).rsample(),
    "Dirichlet": lambda x: D.Dirichlet(torch.stack([x, x * x, x / x], 1)).rsample()[:, 1],
    "gumbel_softmax": lambda x: F.gumbel_softmax(torch.stack([x, -x], 1), hard=True)[:, 0],
}
OTHERS = {
    "Bernoulli": lambda x: D.Bernoulli(x / 4).sample(),
    "Categorical": lambda x: D.Categorical(logits=torch.stack([x, -x, 0 * x], 1)).sample(),
    "Poisson": lambda x: D.Poisson(x).sample(),
    "Binomial": lambda x: D.Binomial(5, x / 4).sample(),
    "Cauchy": lambda x: D.Cauchy(x, 2.0).sample(),
    "stochastic depth": lambda x: x.new_empty(x.shape).bernoulli_(0.8).div_(0.8),
    "in place": lambda x: torch.empty_like(x).uniform_(-1, 3) + x.clone().normal_(2, 0.5),
    "log-normal": lambda x: torch.empty_like(x).log_normal_(0.5, 0.3),
    "integers": lambda x: x.clone().geometric_(0.3) + x.clone().random_(2, 5),
    "randint": lambda x: torch.randint(3, x.shape) + torch.randint_like(x, 2, 9),
    "randperm": lambda x: torch.randperm(len(x)),
    "rrelu": lambda x: F.rrelu(-x, training=True),
}


def total_and_samples(function):
    model = fvjp.from_torch(Program(lambda self, x: function(x)))

    def total(x):
        y = model.apply(weights_of(model), x, key=jax.random.key(0))[0]
        return y.float().sum(), y

    return total


def assert_one_distribution(got, want):
    assert stats.ks_2samp(np.round(got, 5), np.round(want, 5)).pvalue > 1e-3


@pytest.mark.parametrize("name", [*REPARAMETRIZED, *OTHERS])
def test_draws_and_their_gradients_have_pytorchs_distribution(name):
    function, x = (REPARAMETRIZED | OTHERS)[name], torch.full((COUNT,), 1.5, requires_grad=True)
    gradient = jax.jit(fvjp.grad(total_and_samples(function), has_aux=True))
    slopes, got = gradient(x.detach().numpy())
    torch.manual_seed(0)
    want = function(x)
    assert_one_distribution(np.asarray(got), want.detach().numpy())
    if name in REPARAMETRIZED:
        assert_one_distribution(np.asarray(slopes), torch.autograd.grad(want.sum(), x)[0].numpy())
