"""Every op that is a function of `fvjp`. `python -m tools.generate` writes the stub beside it."""

# ruff: noqa: F401

from fvjp._nn.attention import scaled_dot_product_attention
from fvjp._nn.average_pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
)
from fvjp._nn.classification import cross_entropy, nll_loss
from fvjp._nn.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from fvjp._nn.dropout import dropout, dropout2d
from fvjp._nn.elementwise_losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)
from fvjp._nn.embedding import embedding, one_hot
from fvjp._nn.grids import affine_grid, grid_sample
from fvjp._nn.interpolation import interpolate
from fvjp._nn.linear import linear
from fvjp._nn.linear_cross_entropy import linear_cross_entropy
from fvjp._nn.max_pooling import adaptive_max_pool2d, max_pool1d, max_pool2d, max_pool3d
from fvjp._nn.normalization import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from fvjp._nn.padding import pad
from fvjp._nn.patches import fold, unfold
from fvjp._nn.pixels import pixel_shuffle, pixel_unshuffle
from fvjp._nn.recurrent import gru, gru_cell, lstm, lstm_cell
from fvjp._ops.arithmetic import add, addcdiv, addcmul, div, lerp, mul, neg, reciprocal, sub
from fvjp._ops.clamps import abs, clamp, clamp_max, clamp_min, maximum, minimum, nan_to_num
from fvjp._ops.comparisons import (
    eq,
    ge,
    gt,
    isfinite,
    isinf,
    isnan,
    le,
    logical_and,
    logical_not,
    logical_or,
    lt,
    ne,
)
from fvjp._ops.creation import (
    arange,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from fvjp._ops.diagonals import diag, diag_embed, diagonal, trace, tril, triu
from fvjp._ops.distances import cdist, cosine_similarity, norm, normalize, vector_norm
from fvjp._ops.einsum import einsum
from fvjp._ops.exponentials import (
    exp,
    exp2,
    expm1,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logit,
    xlogy,
)
from fvjp._ops.extrema import amax, amin, argmax, argmin, cummax, max, min
from fvjp._ops.gathering import gather, index_select, take_along_dim
from fvjp._ops.masking import masked_fill, where
from fvjp._ops.permuting import flip, movedim, permute, roll, t, transpose
from fvjp._ops.pieces import cat, chunk, diff, split, stack, tensor_split, unbind
from fvjp._ops.powers import hypot, pow, rsqrt, sqrt, square
from fvjp._ops.prod import cumprod, prod
from fvjp._ops.products import addmm, baddbmm, bmm, dot, matmul, mm, mv, outer, tensordot
from fvjp._ops.rectifiers import (
    celu,
    elu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    prelu,
    relu,
    relu6,
    selu,
)
from fvjp._ops.repeating import broadcast_to, meshgrid, repeat_interleave, tile
from fvjp._ops.reshaping import clone, flatten, reshape, squeeze, unflatten, unsqueeze
from fvjp._ops.rounding import ceil, floor, fmod, remainder, round, sign, trunc
from fvjp._ops.scattering import index_add, index_put, scatter, scatter_add, scatter_reduce
from fvjp._ops.self_gated import gelu, mish, silu
from fvjp._ops.sigmoids import glu, logsigmoid, sigmoid, softplus, softsign, tanh
from fvjp._ops.softmax import log_softmax, logcumsumexp, logsumexp, softmax
from fvjp._ops.sorting import argsort, sort, topk
from fvjp._ops.special import erf, erfc, erfinv, lgamma
from fvjp._ops.subscripts import narrow, select
from fvjp._ops.sums import all, any, cumsum, mean, nanmean, nansum, sum
from fvjp._ops.trigonometry import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    sin,
    sinh,
    tan,
)
from fvjp._ops.variance import std, std_mean, var, var_mean
