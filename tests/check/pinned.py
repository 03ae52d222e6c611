"""The checker at the example's own shapes and options, which takes a tenth of the time."""

from functools import partial

from fvjp import check

compare = partial(check.compare, shapes=False, options=False)
assert_gradients = partial(check.assert_gradients, shapes=False, options=False)


def kinds(report):
    return [finding.kind for finding in report.findings]
