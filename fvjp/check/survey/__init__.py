"""Judges every probe, shrinks the faults, and gathers the findings."""
