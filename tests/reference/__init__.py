"""Dense float64 PyTorch versions of everything that the kernels compute. They share no code."""
