"""Calls a module on tensors without values, and notes what it does as a graph."""
