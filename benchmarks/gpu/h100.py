"""Compiles for an H100 with XLA's CUDA plugin, on a machine that need have no GPU or driver."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

from benchmarks.workload import Program

_H100 = """
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  l2_cache_size: 52428800  memory_bandwidth: 3352320000000  device_memory_size: 84942979072
}
platform_name: "CUDA"
dnn_version_info { major: 9 minor: 12 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""
_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
"""Autotuning runs kernels. Without it, some products compile only as calls of cuBLAS."""


@cache
def _card() -> jax.sharding.Sharding:
    topology = topologies.get_topology_desc(platform="cuda", target_config=_H100, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


@contextmanager
def pretending() -> Iterator[None]:
    """Answers as an H100 with cuDNN would, where fvjp and JAX ask which device is installed."""
    with (
        mock.patch("fvjp._backends.gpu.flash.largest_head", return_value=256),
        mock.patch.multiple(
            "jax._src.cudnn.fused_attention_stablehlo",
            check_cudnn_version=lambda: 91200,
            check_compute_capability=lambda least: float(least) <= 9,
        ),
    ):
        yield


def lowered(program: Program) -> Any:
    def on_card(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=_card())

    with pretending():
        return program.jitted.lower(*jax.tree.map(on_card, program.args))


def compiled(program: Program) -> Any:
    return lowered(program).compile(_OPTIONS)
