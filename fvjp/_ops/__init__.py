"""Signatures, argument checks, formulas and rules, a folder a family. They name no device."""
