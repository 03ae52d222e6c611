"""Linear algebra: norms, products, and powers of matrices."""
