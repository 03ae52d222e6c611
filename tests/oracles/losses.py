"""Losses whose value or gradient in PyTorch is not the true one."""

import torch
import torch.nn.functional as F


def _reduced(losses, reduction):
    return losses if reduction == "none" else getattr(losses, reduction)()


def ctc_loss(log_probs, targets, input_lengths, target_lengths, reduction="mean", **options):
    """PyTorch's gradient is right behind `log_softmax`, and each frame's offset is added apart."""
    losses = F.ctc_loss(
        log_probs.log_softmax(2),
        targets,
        input_lengths,
        target_lengths,
        reduction="none",
        **options,
    )
    is_frame = torch.arange(len(log_probs))[:, None] < torch.as_tensor(input_lengths)
    losses = losses - (log_probs.logsumexp(2) * is_frame).sum(0)
    if reduction == "mean":
        losses = losses / torch.as_tensor(target_lengths).clamp_min(1)
    return _reduced(losses, reduction)


def _passing_nan_on(loss):
    """PyTorch skips a term that is NaN."""

    def passing(input, *args, **kwargs):
        return loss(input, *args, **kwargs) * (torch.nan if input.isnan().any() else 1)

    return passing


def poisson_nll_loss(input, target, log_input=True, full=False, reduction="mean", **options):
    """PyTorch differentiates Stirling's term also where it is left out, which at 0 is NaN."""
    losses = F.poisson_nll_loss(input, target, log_input, reduction="none", **options)
    if full:
        counts = torch.where(target > 1, target, 1)
        with_term, without = (
            F.poisson_nll_loss(0 * counts, counts, full=f, reduction="none") for f in (True, False)
        )
        losses = losses + with_term - without
    return _reduced(losses, reduction)


ORACLES = {
    "ctc_loss": ctc_loss,
    "multi_margin_loss": _passing_nan_on(F.multi_margin_loss),
    "multilabel_margin_loss": _passing_nan_on(F.multilabel_margin_loss),
    "poisson_nll_loss": poisson_nll_loss,
}
