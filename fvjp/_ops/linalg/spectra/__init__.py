"""Linear algebra, spectra: eigenvalues, singular values, and the functions that they define."""
