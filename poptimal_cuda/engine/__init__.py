"""Drives the kernels within a memory budget. Internal: it takes tensors only."""
