"""The ops of `torch`, a file a family."""
