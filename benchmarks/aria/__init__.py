"""Speed and usefulness of poptimal_cuda.aria."""
