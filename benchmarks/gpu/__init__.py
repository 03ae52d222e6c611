"""What XLA makes of the benchmark's cases for an H100. It needs no GPU, and times nothing."""
