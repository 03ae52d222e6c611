"""A third of the planted faults and sound rules. `benchmarks.checker_score` tries them all."""

import pytest

from benchmarks.checker_rules.faulty import FAULTY, OUTSIDE_THE_STRUCTURE
from benchmarks.checker_rules.sound import SOUND
from tests.check.pinned import assert_gradients, compare


def entries(catalogue, but=()):
    named = {name: entry for group in catalogue.values() for name, entry in [*group.items()][::3]}
    return [pytest.param(entry, id=name) for name, entry in named.items() if name not in but]


@pytest.mark.parametrize("entry", entries(FAULTY, but=OUTSIDE_THE_STRUCTURE))
def test_a_planted_fault_is_found(entry):
    report = compare(entry.f, *entry.args)
    assert not report.ok
    # A fault, not a failure to check, nor a slip in the catalogue.
    assert all(finding.kind != "unchecked" for finding in report.findings)
    assert all(f.kind != "raises" or "shape" in f.message for f in report.findings)


@pytest.mark.parametrize("entry", entries(SOUND))
def test_a_sound_rule_passes(entry):
    assert_gradients(entry.f, *entry.args)


@pytest.mark.parametrize("entry", OUTSIDE_THE_STRUCTURE.values(), ids=OUTSIDE_THE_STRUCTURE)
def test_a_fault_outside_the_examples_structure_gets_a_note(entry):
    report = compare(entry.f, *entry.args)
    assert report.ok
    assert any("symmetric. Without that the gradient is wrong" in note for note in report.notes)
