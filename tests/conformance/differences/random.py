"""The ops that draw. The two libraries' generators cannot be made to agree."""

from functools import partial

import jax
import numpy as np

from tests.conformance.differences import Difference, among
from tests.oracles import oracle
from tests.oracles.random import ORACLES

_ATTENTION = "multi_head_attention_forward"


def _keyed(name, reason, applies, parameter, **options):
    def adapt(kwargs):
        kept = {option: value for option, value in kwargs.items() if option != "layout"}
        return {**kept, parameter: jax.random.key(0)}

    return Difference(
        name, reason, applies, lambda call: partial(oracle(call.op), **adapt({})), adapt, **options
    )


TABLE = [
    Difference(
        "`normal_`",
        "`op_db` lists this method under `normal`. A tensor never changes, so it is not run.",
        lambda call: call.label.startswith("normal.in_place"),
        None,
    ),
    _keyed(
        "`multinomial`'s weights of 0",
        "They are never drawn, so ties are rounded up. Otherwise checked as the other draws are.",
        among("multinomial"),
        "key",
        rounded=np.ceil,
    ),
    _keyed(
        "random draws",
        "The draw comes from `key`. Checked against PyTorch's formula on fvjp's draw.",
        among(*ORACLES.keys() - {_ATTENTION}),
        "key",
    ),
    _keyed(
        "the attention layer's dropout",
        "The draw comes from `dropout_key`. Checked against PyTorch's layer on fvjp's draw.",
        among(_ATTENTION),
        "dropout_key",
    ),
]
