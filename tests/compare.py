"""Comparisons that name the worst element."""

import torch


def dense(hessian):
    """[N, D, D] in float64, with zeros where the structure keeps nothing."""
    blocks = hessian.blocks().cpu().double()
    count, parts, k, _ = blocks.shape
    size = hessian.diagonal().shape[1]
    full = torch.einsum("nbij,bc->nbicj", blocks, torch.eye(parts).double())
    full = full.reshape(count, parts * k, parts * k)
    assert not full[:, size:].any(), "the padding is not zero"
    return full[:, :size, :size]


def entry_errors(actual, expected):
    """Errors of [N, D, D] over sqrt(s_i s_j), where s is the diagonal with two small floors."""
    diagonal = expected.diagonal(dim1=1, dim2=2)
    s = diagonal + 1e-4 * diagonal.amax(1, keepdim=True) + 1e-7 * diagonal.max()
    return (actual - expected).abs() / (s[:, :, None] * s[:, None, :]).sqrt()


def assert_blocks_close(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert expected.any(), "nothing is compared"
    errors = entry_errors(actual, expected)
    worst = tuple(
        (errors.nan_to_num(torch.inf) == errors.nan_to_num(torch.inf).max()).nonzero()[0].tolist()
    )
    assert errors[worst] < tolerance, (
        f"error {errors[worst]:.2e} at (Gaussian, row, column) {worst}: "
        f"{actual[worst]:.8g} for {expected[worst]:.8g}"
    )


def assert_near_largest(actual, expected, tolerance, name="values"):
    """Within `tolerance` of the largest entry expected."""
    actual, expected = (torch.as_tensor(t).detach().cpu().double() for t in (actual, expected))
    assert actual.shape == expected.shape, name
    if expected.numel():
        error, largest = (actual - expected).abs().max(), expected.abs().max()
        assert error <= tolerance * largest, f"{name}: off by {error:.3g}, of at most {largest:.3g}"


def assert_close(actual, expected, rtol=0.0, atol=0.0):
    actual, expected = (torch.as_tensor(t, dtype=torch.float64).cpu() for t in (actual, expected))
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol)
