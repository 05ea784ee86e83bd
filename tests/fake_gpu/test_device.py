"""That the fake GPU fails where a real one does. Where there is a real one, it is asked as well."""

import copy

import numpy as np
import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from . import FakeGPU

SAME_DEVICE = "same device"


def median_in_deterministic_mode(there, here):
    torch.use_deterministic_algorithms(True)
    try:
        there.median(0)
    finally:
        torch.use_deterministic_algorithms(False)


class ForgetsTheDevice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor.cuda()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


REFUSED = {
    "add": (lambda there, here: there + here, SAME_DEVICE),
    "a view": (lambda there, here: there[1:].view(-1, 1) * here, SAME_DEVICE),
    "a result": (lambda there, here: there.new_ones(3).exp() - here, SAME_DEVICE),
    "in place": (lambda there, here: here[0].add_(there[0]), SAME_DEVICE),
    "stack": (lambda there, here: torch.stack([there[0], here[0]]), SAME_DEVICE),
    "index": (lambda there, here: here[there.long()], "indices should be"),
    "assign": (lambda there, here: here.__setitem__([0, 1, 2], there), SAME_DEVICE),
    "numpy": (lambda there, here: there.numpy(), "to numpy"),
    "array": (lambda there, here: np.asarray(there), "to numpy"),
    "generator": (lambda there, here: there.normal_(generator=torch.Generator()), "generator"),
    "integer product": (lambda there, here: there.long()[None] @ there.long()[:, None], "_cuda"),
    "median": (median_in_deterministic_mode, "deterministic"),
    "gradient": (
        lambda there, here: ForgetsTheDevice.apply(here.requires_grad_()).sum().backward(),
        "invalid gradient",
    ),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", REFUSED)
def test_it_refuses_what_cuda_refuses(name):
    call, message = REFUSED[name]
    with pytest.raises((RuntimeError, TypeError), match=message):
        call(torch.arange(3.0, device="cuda"), torch.arange(3.0))


@pytest.mark.gpu
def test_it_allows_what_cuda_allows():
    here = torch.arange(3.0, requires_grad=True)
    there = here.cuda()
    results = [there * here[1], there[here.long()], here.to(there), copy.deepcopy(there.detach())]
    results += [there.new_tensor([0, 1, 2]), torch.empty_like(there).copy_(here)]
    assert all(result.is_cuda and result.tolist() == [0, 1, 2] for result in results)
    assert there.device == torch.device("cuda", 0)
    there.square().sum().backward()
    assert here.grad.numpy().tolist() == [0, 2, 4]


def test_it_counts_waits_and_launches(fake_gpu):
    there = torch.ones(4, device="cuda")
    with fake_gpu.counting() as counts:
        doubled = (2 * there[:2]).view(2, 1) + 1
        torch.ones(4).to("cuda", non_blocking=True)
    assert ([name for name, _ in counts.launches], counts.waits) == (["mul", "add"], [])
    assert all(site.startswith(__file__) for _, site in counts.launches)
    with fake_gpu.counting() as counts:
        doubled.tolist(), bool(there[0]), there.cpu(), there.nonzero(), there[there > 0]
        there[[0, 1]], torch.tensor([1], device="cuda"), torch.cuda.synchronize()
    assert len(counts.waits) == 8


def test_it_counts_memory():
    with FakeGPU(capacity=1000):
        kept = torch.zeros(100, device="cuda")[:1]
        torch.zeros(50, device="cuda")
        assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (400, 600)
        assert torch.cuda.mem_get_info() == (600, 1000)
        with pytest.raises(torch.cuda.OutOfMemoryError):
            kept.new_zeros(151)


def test_the_default_device_holds_for_the_package_alone():
    made = compile("torch.arange(3).is_cuda", po.__file__, "eval")
    with FakeGPU(is_default=True):
        assert eval(made)
        assert torch.arange(3).is_cpu
    assert not eval(made)


def test_sums_differ_by_rounding_between_runs(fake_gpu):
    gaussians, cameras = scenes.random_gaussians(0, 30).to("cuda"), scenes.sphere(2)
    with fake_gpu.counting() as counts:
        first, second = (po.hessian(gaussians, cameras).diagonal() for _ in "ab")
    assert [name for name, _ in counts.operations].count("moments") == 2
    assert 0 < (first - second).abs().max() < 1e-5 * first.max()


def test_an_optimiser_steps_on_it(fake_gpu):
    value = torch.ones(2, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([value], lr=0.25)
    value.sum().backward()
    optimizer.step()
    plain = torch.ones(2, requires_grad=True)
    plain.sum().backward()
    torch.optim.Adam([plain]).step()
    assert value.tolist() == [0.75, 0.75]
