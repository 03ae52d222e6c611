"""Shapes: ops that move, repeat or cut elements."""
