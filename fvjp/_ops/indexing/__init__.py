"""Indexing: reading and writing by indices and masks."""
