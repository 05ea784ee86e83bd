import math

import torch

import poptimal_cuda as po
from poptimal_cuda.errors.overlap import Pairs, local_points
from poptimal_cuda.space.depth import DepthViews


def test_overlap_agrees_with_a_loop_in_float64():
    random = torch.Generator().manual_seed(0)
    eyes, aims = torch.randn(2, 6, 3, generator=random, dtype=torch.float64)
    cameras = po.Cameras.look_at(eyes + 1e6, aims + 1e6, width=5, height=4, fov=100)
    cameras.Ks[:, 0, 2] += 0.7
    depth = 1 + 2 * torch.rand(6, 4, 5, generator=random)
    views = DepthViews.of(cameras, depth, cameras.centers[0])
    asking = views.take(slice(2))
    found = Pairs.of(asking, views.take(slice(2, 6))).overlap(local_points(asking))

    expected = torch.zeros(3, 2, 4, 20, dtype=torch.float64)
    for view, other, pixel in torch.cartesian_prod(*map(torch.arange, (2, 4, 20))).tolist():
        row, column = divmod(pixel, 5)
        ray = cameras.Ks[view].inverse() @ eyes.new_tensor([column + 0.5, row + 0.5, 1])
        offset = cameras.viewmats[view, :3, :3].T @ ray * depth[view, row, column]
        local = cameras.viewmats[2 + other, :3, :3] @ (eyes[view] + offset - eyes[2 + other])
        x, y, z = (cameras.Ks[2 + other] @ local).tolist()
        if z > 0 and 0 <= x / z < 5 and 0 <= y / z < 4:
            behind = math.log(z / depth[2 + other, int(y / z), int(x / z)])
            expected[:2, view, other, pixel] = eyes.new_tensor(
                [1, 1 / (1 + math.exp(20 * behind - 3))]
            )
        gap = (eyes[view] - eyes[2 + other]).norm() / offset.norm()
        expected[2, view, other, pixel] = 1 / (1 + (5 * gap) ** 2)
    assert 0.05 < expected[0].mean() < 0.95
    torch.testing.assert_close(
        torch.stack([t.double() for t in found]), expected, atol=1e-4, rtol=0
    )
