"""The norm layers. Their statistics are summed in float64, so nothing overflows or cancels.

Each is one of three cases: rows whose entries each have a weight, planes that each have one, or
columns, which are the channels of images that lie channels last.
"""
