"""The Tensor: a frozen pytree with one leaf."""

import builtins
from typing import TYPE_CHECKING, Any, NoReturn, Self, overload

import jax
import numpy as np
from jax import Array

from fvjp._core import Box, DType, Shape, canonical_dim
from fvjp._jax import is_traced
from fvjp._ops.creation.factories import Device, placed
from fvjp._tensor.arrays import to_array
from fvjp._tensor.at import At
from fvjp._tensor.conversions import Conversions
from fvjp._tensor.methods import OpMethods
from fvjp._tensor.operators import Operators
from fvjp._tensor.refusals import frozen, missing
from fvjp._tensor.respelled import Respelled


class Tensor(Operators, At, Conversions, Respelled, OpMethods):
    """A JAX array, `.data`, with PyTorch's methods and operators. It never changes.

    `Tensor(array)` only wraps: `fvjp.tensor` converts. A `jnp` function refuses a Tensor, since it
    would quietly use JAX's gradient in place of fvjp's. Give it `.data` where that is meant.
    """

    __slots__ = ()

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def ndim(self) -> builtins.int:
        return self.data.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def device(self) -> Device | None:
        """The device, or the sharding over several. `None` while traced: JAX then places it."""
        return None if is_traced(self.data) else self.data.device

    @overload
    def size(self, dim: None = None) -> Shape: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> Shape | builtins.int:
        """The shape, or the size of one dim."""
        if dim is None:
            return self.shape
        if not self.shape:
            raise IndexError(f"size: dim is {dim}, but the tensor has no dims")
        return self.shape[canonical_dim(dim, self.ndim)]

    def dim(self) -> builtins.int:
        return self.data.ndim

    def numel(self) -> builtins.int:
        return self.data.size

    def element_size(self) -> builtins.int:
        return self.dtype.itemsize

    def detach(self) -> Self:
        """The same values, through which no gradient passes."""
        return type(self)(jax.lax.stop_gradient(self.data))

    def new_tensor(
        self, data: Any, *, dtype: DType | None = None, device: Device | None = None
    ) -> "Tensor":
        """`fvjp.tensor`, by default in this tensor's dtype."""
        return tensor(data, dtype=self.dtype if dtype is None else dtype, device=device)

    def __repr__(self) -> str:
        data = self.data
        is_known = isinstance(data, Array) and not is_traced(data)
        if not is_known or data.is_deleted() or not data.is_fully_addressable:
            return f"Tensor({data!r})"
        if jax.dtypes.issubdtype(data.dtype, jax.dtypes.prng_key):
            return f"Tensor({data!r})"
        values = np.array2string(np.asarray(data), precision=4, separator=", ", prefix="Tensor(")
        shape = f", shape={data.shape}" if "..." in values or not data.size else ""
        return f"Tensor({values}{shape}, dtype={data.dtype})"

    def __reduce__(self) -> tuple[type[Self], tuple[Array]]:
        return type(self), (self.data,)

    if not TYPE_CHECKING:  # Or a type checker would allow every attribute.

        def __getattr__(self, name: str) -> NoReturn:
            if hasattr(type(self), name):  # A property that failed: let its own error out.
                return object.__getattribute__(self, name)
            raise missing("Tensor", name, name.endswith("_") and hasattr(type(self), name[:-1]))

        def __setattr__(self, name: str, value: Any) -> NoReturn:
            raise frozen(name)

        def __delattr__(self, name: str) -> NoReturn:
            raise frozen(name)


jax.tree_util.register_dataclass(Tensor, data_fields=["data"], meta_fields=[])
Box.public = Tensor
jax.export.register_pytree_node_serialization(
    Tensor,
    serialized_name="fvjp.Tensor",
    serialize_auxdata=lambda _: b"",
    deserialize_auxdata=lambda _: (),
)


def tensor(
    data: Any,
    dtype: DType | None = None,
    device: Device | None = None,
    *,
    requires_grad: bool = False,
) -> Tensor:
    """A Tensor of numbers, nested sequences, or a NumPy, JAX or PyTorch array.

    Python floats give float32, and complex numbers complex64. Data on the host is copied, and
    gradients pass through a JAX array. An integer that does not fit its dtype is an error.
    """
    if requires_grad:
        raise TypeError("tensor: there is no requires_grad: use `fvjp.grad(f)(x)` and `x.detach()`")
    return Tensor(placed(to_array(data, dtype), device))
