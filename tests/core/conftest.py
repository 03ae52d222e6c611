import jax
import pytest


@pytest.fixture(autouse=True)
def _under_jaxs_debugging_flags():
    with jax.numpy_rank_promotion("raise"), jax.debug_nans(True), jax.checking_leaks():
        yield
