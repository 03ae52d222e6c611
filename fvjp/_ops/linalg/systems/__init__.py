"""Linear algebra, systems: Cholesky, LU and QR, and the solutions and determinants they give."""
