"""Every planted fault is found, and no sound rule is rejected."""

import pytest

from benchmarks.checker_rules.faulty import FAULTY
from benchmarks.checker_rules.sound import SOUND
from fvjp.check import assert_gradients, compare


def entries(catalogue):
    return [pytest.param(e, id=name) for group in catalogue.values() for name, e in group.items()]


@pytest.mark.parametrize("entry", entries(FAULTY))
def test_a_planted_fault_is_found(entry):
    report = compare(entry.f, *entry.args)
    assert not report.ok
    # A fault, not a failure to check, nor a slip in the catalogue.
    assert all(finding.kind != "unchecked" for finding in report.findings)
    assert all(f.kind != "raises" or "shape" in f.message for f in report.findings)


@pytest.mark.parametrize("entry", entries(SOUND))
def test_a_sound_rule_passes(entry):
    assert_gradients(entry.f, *entry.args)
