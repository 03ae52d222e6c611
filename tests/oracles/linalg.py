"""Factors up to the signs and order that are a library's own choice, and what PyTorch lacks."""

from unittest import mock

import jax
import numpy as np
import torch

import fvjp


def _fvjps(op, *args, **kwargs):
    """fvjp's results, for its choices of sign and order alone."""
    args = jax.tree.map(lambda x: x.numpy(force=True) if torch.is_tensor(x) else x, args)
    return jax.tree.map(lambda y: torch.tensor(np.asarray(y)), op(*args, **kwargs))


def _phases(vectors, like):
    """What gives each column the phase of that of `like` in its largest real entry."""
    if not vectors.numel():
        return vectors.new_ones(1, vectors.shape[-1])
    place = like.real.abs().argmax(-2, keepdim=True)
    return vectors.gather(-2, place).sgn().conj() * like.gather(-2, place).sgn()


def _order(values, like):
    return (
        (values[..., None, :] - like[..., None]).abs().argmin(-1)
        if like.numel()
        else like.real.long()
    )


def eigh(a, UPLO="L"):
    values, vectors = torch.linalg.eigh(a, UPLO)
    return values, vectors * _phases(vectors, _fvjps(fvjp.linalg.eigh, a, UPLO)[1])


def eig(a):
    (values, vectors), like = torch.linalg.eig(a), _fvjps(fvjp.linalg.eig, a)
    order = _order(values, like[0])
    vectors = vectors.take_along_dim(order[..., None, :], -1)
    return values.gather(-1, order), vectors * _phases(vectors, like[1])


def eigvals(a):
    values = torch.linalg.eig(a)[0]  # PyTorch's `eigvals` crashes the process on NaN.
    return values.gather(-1, _order(values, _fvjps(fvjp.linalg.eigvals, a)))


def _completed(basis, like):
    """With the further columns that `like` has, whose gradient PyTorch drops."""
    wanted = like[..., basis.shape[-1] :]
    rest = wanted - basis @ (basis.mH @ wanted)
    rest = torch.linalg.qr(rest).Q
    rest = rest * _phases(rest, wanted)
    return torch.cat([basis, rest if rest.shape[-1] == 1 else rest.detach()], -1)


def _aligned(u, values, v, like_u, like_v):
    short = (v, like_v) if u.shape[-2] >= v.shape[-2] else (u, like_u)
    phases = _phases(*short)
    return _completed(u * phases, like_u), values, _completed(v * phases, like_v)


def svd(a, full_matrices=True):
    (u, values, vh), like = torch.linalg.svd(a, False), _fvjps(fvjp.linalg.svd, a, full_matrices)
    u, values, v = _aligned(u, values, vh.mH, like.U, like.Vh.mH)
    if max(u.shape[-1], v.shape[-1]) > values.shape[-1] + 1:
        # Several further columns may turn among themselves, so the gradient is NaN.
        values = values + torch.where(torch.tensor(False), (a * torch.nan).sum().real, 0)
    return u, values, v.mH


def _with_fvjps_sketch(name):
    def lowrank(a, *args, key, **kwargs):
        def sketch(*shape, dtype, device):
            drawn = jax.random.normal(key, shape, str(dtype).removeprefix("torch."))
            return torch.tensor(np.asarray(drawn))

        with mock.patch.object(torch, "randn", sketch):
            found = getattr(torch, name)(a, *args, **kwargs)
        kwargs = {k: x.numpy(force=True) if torch.is_tensor(x) else x for k, x in kwargs.items()}
        like = _fvjps(getattr(fvjp, name), a, *args, key=key, **kwargs)
        return _aligned(*found, like[0], like[2])

    return lowrank


def polar(a):
    u, values, vh = torch.linalg.svd(a, False)
    return u @ vh, vh.mH * values[..., None, :] @ vh


def matrix_function(a, f):
    values, vectors = torch.linalg.eigh((a + a.mH) / 2)
    return vectors * f(values)[..., None, :] @ vectors.mH


def pinv(a, *, rtol=None, **options):
    """PyTorch's gradient holds only if the values that are cut off are 0."""
    if options.get("hermitian"):  # Its backward reads the triangle that its forward ignores.
        lower = a.tril() + a.tril(-1)
        a = a + ((lower + lower.mH) / 2 - a).detach()
    if not rtol or not a.numel():
        return torch.linalg.pinv(a, rtol=rtol, **options)
    u, values, vh = torch.linalg.svd(a, False)
    is_kept = values > torch.as_tensor(rtol)[..., None] * values[..., :1]
    return vh.mH * torch.where(is_kept, 1 / values, 0)[..., None, :] @ u.mH


def lstsq(a, b, driver=None):
    """PyTorch's singular values have no gradient here."""
    solution, residuals, rank, values = torch.linalg.lstsq(a, b, driver=driver)
    return solution, residuals, rank, torch.linalg.svdvals(a) if values.numel() else values


def _product_of_reflectors(a, tau):
    """PyTorch's gradient inverts each reflector, and is NaN for a singular one."""
    vectors = a.tril(-1) + torch.eye(*a.shape[-2:], dtype=a.dtype)
    q = torch.eye(a.shape[-2], dtype=a.dtype).expand(*a.shape[:-1], -1)
    for i in range(tau.shape[-1]):
        v = vectors[..., i : i + 1]
        q = q - tau[..., i, None, None] * (q @ v) @ v.mH
    return q


def ormqr(a, tau, other, left=True, transpose=False):
    q = _product_of_reflectors(a, tau)
    q = q.mH if transpose else q
    return q @ other if left else other @ q


def slogdet(a):
    """PyTorch gives NaN the sign 0."""
    sign, size = torch.linalg.slogdet(a)
    return torch.where(size.isnan(), torch.nan, sign), size


def _triangle(x, upper):
    """PyTorch gives a gradient to the triangle that it does not read."""
    return x.triu() if upper else x.tril()


ORACLES = {
    "linalg.eigh": eigh,
    "linalg.eig": eig,
    "linalg.eigvals": eigvals,
    "linalg.svd": svd,
    "svd_lowrank": _with_fvjps_sketch("svd_lowrank"),
    "pca_lowrank": _with_fvjps_sketch("pca_lowrank"),
    "linalg.polar": polar,
    "linalg.matrix_function": matrix_function,
    "linalg.householder_product": lambda a, tau: _product_of_reflectors(a, tau)[..., : a.shape[-1]],
    "ormqr": ormqr,
    "linalg.slogdet": slogdet,
    "linalg.pinv": pinv,
    "linalg.lstsq": lstsq,
    "cholesky_solve": lambda b, x, upper=False: b.cholesky_solve(_triangle(x, upper), upper),
    "cholesky_inverse": lambda x, upper=False: _triangle(x, upper).cholesky_inverse(upper),
}
