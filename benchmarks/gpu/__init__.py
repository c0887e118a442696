"""The GPU benchmark, and what stands in for a GPU on a CPU."""
