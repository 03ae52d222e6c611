"""The attention layer's options, each against PyTorch's."""

import jax
import numpy as np
import pytest

import fvjp
from fvjp._samples.sample import Sample, normal, values
from tests.oracles import assert_same, jax_results, torch_function, torch_results

CAUSAL = values(np.triu(np.ones((3, 3), bool), 1))
PADDING = values([[False, False, True], [False, False, False]])


def layer(batch=(2,), **options):
    sequences = [normal(3, *batch, 4) for _ in range(3)]
    weights = normal(12, 4), normal(12), None, None, False, 0.5, normal(4, 4), normal(4)
    return Sample("multi_head_attention_forward", *sequences, 4, 2, *weights, False, **options)


@pytest.mark.parametrize(
    "sample",
    [
        layer(attn_mask=CAUSAL, is_causal=True, need_weights=False),
        layer(attn_mask=CAUSAL, is_causal=True, key_padding_mask=PADDING, need_weights=False),
        layer(key_padding_mask=normal(2, 5), static_k=normal(4, 5, 2), static_v=normal(4, 5, 2)),
        layer((), attn_mask=normal(2, 3, 3), key_padding_mask=normal(3)),
    ],
    ids=lambda sample: " ".join(sample.kwargs),
)
def test_masks_and_static_keys_are_pytorchs(sample, x64):
    function, arrays = sample.build(np.float64)
    assert_same(jax_results(function)(arrays), torch_results(torch_function(sample), arrays))


def test_a_sequence_of_padding_alone_has_no_weights_and_no_nan():
    function, arrays = layer(key_padding_mask=values([[True] * 3, [False] * 3])).build()
    (y, weights), grads = jax_results(function)(arrays)
    assert not weights[0].any() and all(np.isfinite(g).all() for g in grads)
    np.testing.assert_array_equal(y[:, 0], [arrays[-1]] * 3)


def test_weights_that_nothing_reads_are_never_formed():
    x, w = np.ones((4096, 2), np.float32), np.ones((6, 2), np.float32)
    call = 2, 1, w, None, None, None, False, 0.0, w[:2], None
    step = jax.grad(lambda x: fvjp.multi_head_attention_forward(x, x, x, *call)[0].sum())
    assert jax.jit(step).lower(x).compile().memory_analysis().temp_size_in_bytes < 4 * len(x) ** 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"is_causal": True}, ValueError, "give that mask too"),
        ({"attn_mask": normal(2, 3, 3)}, ValueError, r"\(3, 3\) or \(4, 3, 3\), not \(2, 3, 3\)"),
        ({"key_padding_mask": values([[0] * 3] * 2)}, TypeError, "bool or floating point"),
        ({"use_separate_proj_weight": True}, ValueError, "q_proj_weight must have shape"),
    ],
)
def test_bad_input_is_refused(options, error, message):
    function, arrays = layer(**options).build()
    with pytest.raises(error, match=message):
        function(*arrays)


def test_dropout_takes_its_key_under_either_name():
    x, w = np.ones((3, 2), np.float32), np.ones((6, 2), np.float32)
    call = x, x, x, 2, 1, w, None, None, None, False, 0.5, w[:2], None
    with pytest.raises(ValueError, match="needs a random key"):
        fvjp.multi_head_attention_forward(*call)
    key = np.uint32([0, 1])
    first, second = (
        fvjp.multi_head_attention_forward(*call, **{name: key})[1]
        for name in ("key", "dropout_key")
    )
    assert not first.all() and (first == second).all()
