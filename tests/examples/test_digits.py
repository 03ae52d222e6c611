import jax
import pytest
from numpy.testing import assert_allclose

import fvjp
from tests.processes import run_two_processes

pytest.importorskip("sklearn")

from examples import digits


def test_the_network_reads_97_percent_of_held_out_digits():
    training, held_out = digits.load_data()
    assert digits.accuracy(digits.train(training), held_out) >= 0.97


def test_two_processes_that_stop_and_resume_equal_one(tmp_path):
    checkpoint = tmp_path / "state.safetensors"
    options = "-m", "examples.digits_distributed", "--steps", "6", "--checkpoint", str(checkpoint)
    run_two_processes(*options, "--until", "3")
    assert fvjp.load(checkpoint)["step"] == 3
    run_two_processes(*options)

    expected = digits.train(digits.load_data()[0], 6)
    # Adam divides by a gradient's size, which magnifies the rounding of a sum in another order.
    # Each step moves a weight by about 1e-2.
    jax.tree.map(
        lambda a, b: assert_allclose(a, b, atol=1e-4), fvjp.load(checkpoint)["params"], expected
    )
