"""A model's training step with AdamW, and its inference, in each of the three libraries."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

import fvjp
from benchmarks.jax_runs import to_jax
from benchmarks.libraries import in_fvjp, in_jax
from benchmarks.libraries.counting import Counting
from benchmarks.models.parts import Mode, Model
from benchmarks.workload import Case, Contestant, Program, Random, Run, Workload

LEARNING_RATE, WEIGHT_DECAY = 1e-5, 0.01
"""A low rate, so that the model does not learn its one batch while it is timed."""
DROPOUT_TOLERANCE = 0.5
"""Each library draws other masks, so only the losses can be compared, and only roughly."""
ADAMW = optax.adamw(LEARNING_RATE, weight_decay=WEIGHT_DECAY)


def _tensors(tree: Any, dtype: str) -> Any:
    return jax.tree.map(fvjp.Tensor, to_jax(tree, dtype))


def _channels_last(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x for x in inputs)


def _loss_and_gradients(model: Model, loss: Any, first_moments: Any) -> list[Any]:
    """After one step, AdamW's first moments are a tenth of the gradients."""
    return [loss] if model.has_dropout else [loss, *jax.tree.leaves(first_moments)]


def _fvjp_step(model: Model, dtype: str) -> Program:
    def loss(params: Any, inputs: Any, targets: Any, model_state: Any, key: jax.Array) -> Any:
        mode = Mode(True, dict(model_state), key)
        return model.loss(in_fvjp, params, mode, inputs, targets), mode.statistics

    def results(output: Any) -> Any:
        return _loss_and_gradients(model, output[1], output[0].opt_state[0].mu)

    params, statistics = _tensors((model.params, model.statistics), "float32")
    state = fvjp.TrainState.create(params, ADAMW, model_state=statistics)
    precision: dict[str, Any] = {} if dtype == "float32" else {"compute_dtype": jnp.dtype(dtype)}
    step = fvjp.train_step(loss, ADAMW, donate=True, **precision)
    batch = _tensors((model.inputs, model.targets), dtype)
    return Program(step, (state, *batch), results, is_a_step=True)


def _jax_step(model: Model, dtype: str) -> Program:
    def loss(params: Any, statistics: Any, key: jax.Array, *batch: Any) -> Any:
        mode = Mode(True, dict(statistics), key)
        return model.loss(in_jax, optax.tree.cast(params, dtype), mode, *batch), mode.statistics

    @partial(jax.jit, donate_argnums=0)
    def step(state: Any, *batch: Any) -> Any:
        params, opt_state, statistics, key = state
        key, drawn = jax.random.split(key)
        differentiated = jax.value_and_grad(loss, has_aux=True)
        (value, statistics), grads = differentiated(params, statistics, drawn, *batch)
        updates, opt_state = ADAMW.update(grads, opt_state, params)
        return (optax.apply_updates(params, updates), opt_state, statistics, key), value

    def results(output: Any) -> Any:
        first_moments = in_jax.to_pytorchs_layout(jax.device_get(output[0][1][0].mu))
        return _loss_and_gradients(model, output[1], first_moments)

    params = to_jax(in_jax.from_pytorchs_layout(model.params), "float32")
    state = params, ADAMW.init(params), to_jax(model.statistics, "float32"), jax.random.key(0)
    batch = to_jax((_channels_last(model.inputs), model.targets), dtype)
    return Program(step, (state, *batch), results, is_a_step=True)


def _torch_step(model: Model, way: str, dtype: str) -> Run:
    from benchmarks import torch_runs
    from benchmarks.libraries import in_torch

    to_torch = partial(torch_runs.to_torch, channels_last=way != "eager")
    params, statistics = to_torch((model.params, model.statistics), "float32")
    inputs, targets = to_torch((model.inputs, model.targets), dtype)
    run = torch_runs.training_step(
        lambda: model.loss(in_torch, params, Mode(True, dict(statistics)), inputs, targets),
        jax.tree.leaves(params),
        dtype,
        way,
        lr=LEARNING_RATE,
        weight_decay=WEIGHT_DECAY,
    )
    return Run(run.call, _loss_and_gradients(model, run.results[0], run.results[1:]))


def _predictor(model: Model, ops: Any) -> Any:
    return jax.jit(lambda params, stats, xs: model.predict(ops, params, Mode(False, stats), xs))


def _fvjp_inference(model: Model, dtype: str) -> Program:
    args = model.params, model.statistics, model.inputs
    return Program(_predictor(model, in_fvjp), _tensors(args, dtype))


def _jax_inference(model: Model, dtype: str) -> Program:
    args = in_jax.from_pytorchs_layout(model.params), model.statistics, _channels_last(model.inputs)
    return Program(_predictor(model, in_jax), to_jax(args, dtype))


def _torch_inference(model: Model, way: str, dtype: str) -> Run:
    from benchmarks import torch_runs
    from benchmarks.libraries import in_torch

    args = model.params, model.statistics, model.inputs
    params, statistics, inputs = torch_runs.to_torch(args, dtype, way != "eager")
    predict = partial(model.predict, in_torch, params, Mode(False, statistics), inputs)
    return torch_runs.inference(predict, way)


def _flops(model: Model, training: bool) -> int:
    counted = []

    def trace(params: Any, inputs: Any) -> None:
        counted.append(ops := Counting(inputs))
        if training:
            mode = Mode(True, dict(model.statistics), jax.random.key(0))
            model.loss(ops, params, mode, inputs, model.targets)
        else:
            model.predict(ops, params, Mode(False, model.statistics), inputs)

    jax.eval_shape(trace, in_jax.from_pytorchs_layout(model.params), _channels_last(model.inputs))
    return counted[0].forward_flops + training * counted[0].backward_flops


def _pytorchs(start: Callable[..., Run], model: Model, compiles: bool) -> dict[str, Contestant]:
    ways = ["eager", *["channels_last"] * (model.inputs[0].ndim == 4), *["compiled"] * compiles]
    return {way: partial(start, model, way) for way in ways}


def training(model: Model, compiles: bool = True) -> Workload:
    ours: dict[str, Contestant] = {
        "fvjp": partial(_fvjp_step, model),
        "jax": partial(_jax_step, model),
    }
    return Workload(
        model.size,
        {**ours, **_pytorchs(_torch_step, model, compiles)},
        # On one example, other masks may give any loss. The model's inference is still checked.
        oracle=None if model.has_dropout and model.targets.size == 1 else "eager",
        tolerance=DROPOUT_TOLERANCE if model.has_dropout else model.tolerance,
        negligible=0.01,  # A bias before a batch norm has no gradient.
        flops=_flops(model, training=True),
    )


def inference(model: Model) -> Workload:
    ours: dict[str, Contestant] = {
        "fvjp": partial(_fvjp_inference, model),
        "jax": partial(_jax_inference, model),
    }
    contestants = {**ours, **_pytorchs(_torch_inference, model, compiles=False)}
    return Workload(model.size, contestants, flops=_flops(model, training=False))


def cases(
    name: str,
    build: Callable[..., Model],
    *,
    large: Any,
    small: Any,
    single: Any,
    gpu: Any,
    tiny: Any,
) -> dict[str, Case]:
    """`build(rng, *size)` gives the model. `single` is a size with a batch of one.

    Only the two sizes of training meet `torch.compile`, which takes a minute for each.
    """

    def of(workload: Callable[[Model], Workload]) -> Callable[..., Workload]:
        def built(rng: Random, *size: Any) -> Workload:
            return workload(build(rng, *size))

        return built

    alone = of(partial(training, compiles=False))
    return {
        name: Case("training", of(training), {"large": large, "small": small}, tiny, gpu=gpu),
        f"{name}_batch_1": Case("batch_1", alone, {"single": single}, tiny),
        f"{name}_inference": Case(
            "inference", of(inference), {"large": large, "single": single}, tiny
        ),
    }
