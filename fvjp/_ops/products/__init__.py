"""Products: matrix products and other contractions."""
