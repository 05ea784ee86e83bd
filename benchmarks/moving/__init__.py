"""A simulator and a benchmark for poptimal_cuda.moving."""
