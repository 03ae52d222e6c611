"""Special functions: the error, gamma and Bessel functions, and their kin."""
