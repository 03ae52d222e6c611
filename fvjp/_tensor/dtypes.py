"""PyTorch's names for dtypes. They are NumPy's dtypes, so they compare equal to JAX's."""

import jax.numpy as jnp
import numpy as np

__all__ = ["bfloat16", "bool", "double", "float", "float16", "float32", "float64", "half"]
__all__ += ["int", "int8", "int16", "int32", "int64", "long", "short", "uint8"]
__all__ += ["cdouble", "cfloat", "complex64", "complex128"]

float16 = half = np.dtype(np.float16)
bfloat16 = np.dtype(jnp.bfloat16)
float32 = float = np.dtype(np.float32)
float64 = double = np.dtype(np.float64)
complex64 = cfloat = np.dtype(np.complex64)
complex128 = cdouble = np.dtype(np.complex128)
uint8 = np.dtype(np.uint8)
int8 = np.dtype(np.int8)
int16 = short = np.dtype(np.int16)
int32 = int = np.dtype(np.int32)
int64 = long = np.dtype(np.int64)
bool = np.dtype(np.bool_)
