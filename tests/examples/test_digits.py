import jax
import pytest
from numpy.testing import assert_allclose

import fvjp
from tests.processes import run_two_processes

pytest.importorskip("sklearn")

from examples import digits, digits_distributed


def test_the_network_reads_97_percent_of_held_out_digits():
    training, held_out = digits.load_data()
    assert digits.accuracy(digits.train(training), held_out) >= 0.97


def test_two_processes_that_resume_a_run_end_where_one_does(tmp_path):
    training, checkpoint = digits.load_data()[0], tmp_path / "state.safetensors"
    digits_distributed.train(training, 6, checkpoint, until=2)
    options = "--steps", "6", "--checkpoint", str(checkpoint)
    run_two_processes("-m", "examples.digits_distributed", *options)

    expected = digits.train(training, 6)
    # Adam divides by a gradient's size, which magnifies the rounding of a sum in another order.
    # Each step moves a weight by about 1e-2.
    jax.tree.map(
        lambda a, b: assert_allclose(a, b, atol=1e-4), fvjp.load(checkpoint)["params"], expected
    )
