"""Decides whether the rules are right at one point."""
