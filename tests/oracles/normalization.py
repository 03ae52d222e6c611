"""Running statistics are returned, not updated in place."""

import inspect

import torch.nn.functional as F


def _returning_statistics(function, flag):
    def spelled(*args, **kwargs):
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        names = [name for name in ("running_mean", "running_var") if given[name] is not None]
        given.update({name: given[name].detach().clone() for name in names})
        y = function(**given)
        return (y, *(given[name] for name in names)) if names and given[flag] else y

    return spelled


ORACLES = {
    "batch_norm": _returning_statistics(F.batch_norm, "training"),
    "instance_norm": _returning_statistics(F.instance_norm, "use_input_stats"),
}
