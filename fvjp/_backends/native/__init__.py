"""Bodies for the CPU that Numba compiles. Nothing here is imported until one is first lowered.

Each file has loops, marked `@native`, and the bodies that launch them. A body has its kernel's
name, and returns `NotImplemented` for what it leaves to the formula.
"""
