import re
from pathlib import Path

import numpy as np
import optax
import pytest

torch = pytest.importorskip("torch")

GUIDE = (Path(__file__).parents[1] / "docs/porting.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| `(\w+)\((lr=.*?)\)` \| `(.*?)` \|", GUIDE, re.MULTILINE)


def test_the_guide_has_its_table_of_optimizers():
    assert len(ROWS) == 6


@pytest.mark.parametrize(("name", "options", "ours"), ROWS)
def test_a_row_of_the_table_takes_pytorchs_steps(x64, name, options, ours):
    params = np.array([1.0, -2.0, 0.5])
    weight = torch.tensor(params)
    theirs = eval(f"{name}([weight], {options})", {**vars(torch.optim), "weight": weight})
    optimizer = eval(ours, dict(vars(optax)))
    state = optimizer.init(params)
    for gradient in np.random.default_rng(0).normal(size=(5, 3)):
        weight.grad = torch.tensor(gradient)
        theirs.step()
        updates, state = optimizer.update(gradient, state, params)
        params = optax.apply_updates(params, updates)
    np.testing.assert_allclose(params, weight, atol=1e-9)
