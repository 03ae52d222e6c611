import os

import jax
import pytest
from hypothesis import HealthCheck, settings

jax.config.update("jax_num_cpu_devices", 4)
# The tests' time goes into compiling thousands of small programs. XLA's own rewrites, which can
# change the numbers, stay on; only its code generator is told not to try hard.
_flags = [os.environ.get("XLA_FLAGS", ""), "--xla_backend_optimization_level=0"]
if jax.__version_info__ < (0, 11):
    _flags.append("--xla_cpu_use_fusion_emitters=false")
os.environ["XLA_FLAGS"] = " ".join(_flags)

settings.register_profile(
    "fvjp",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)


def pytest_collectstart():
    settings.load_profile("fvjp")  # Again for each module: PyTorch's test helpers load their own.


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_programs():
    """Each compiled program maps memory, and a process may hold only so many maps."""
    yield
    jax.clear_caches()
