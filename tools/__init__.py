"""Writes the files that are derived from the registry of ops."""
