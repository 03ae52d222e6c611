"""Compiles as users do. `conftest.py` turns XLA's code generator down for all other tests."""

import jax

_USERS_OPTIONS = {"xla_backend_optimization_level": 3}
if jax.__version_info__ < (0, 11):
    _USERS_OPTIONS["xla_cpu_use_fusion_emitters"] = True


def jit_as_users_do(function):
    return jax.jit(function, compiler_options=_USERS_OPTIONS)
