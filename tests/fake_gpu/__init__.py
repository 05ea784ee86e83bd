"""A CUDA device for a machine that has none. It is test equipment, and is never shipped.

Inside `with FakeGPU() as gpu:`, torch says that there is a GPU, and tensors can be moved to it.
They stay in host memory, but report `cuda:0` and refuse what real ones refuse: meeting a CPU
tensor, `.numpy()`, a CPU generator, or an operation that has no deterministic form. So the Python
layer takes its CUDA branches. The CPU kernels, or the emulated CUDA ones, do the work.

    with gpu.counting() as counts:
        po.hessian(gaussians.to("cuda"), cameras)
    assert len(counts.waits) == 1

It has one device and one stream, serves only the thread that entered it, and cannot show speed.
"""

from .device import Counts, FakeGPU

__all__ = ["Counts", "FakeGPU"]
