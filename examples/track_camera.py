"""Follows a camera through a video by Gauss-Newton steps against the model.

python examples/track_camera.py
"""

import torch

import poptimal_cuda as po
from poptimal_cuda.scene.synthetic import knot


def track(gaussians, camera, photo, depth=None):
    """The pose of `photo` [H, W, 3], from a `camera` near it. Small images have a wider reach."""
    for shrink in (4, 2, 1):
        small = camera.scaled(1 / shrink)
        image = torch.nn.functional.adaptive_avg_pool2d(
            photo.permute(2, 0, 1), (small.height, small.width)
        ).permute(1, 2, 0)
        depths = depth[None] if depth is not None and shrink == 1 else None
        for _ in range(5):
            fit = po.pose_gauss_newton(gaussians, small, image[None], depths=depths, huber=0.2)
            small = po.apply_twists(small, fit.step())
        camera = camera.replace(viewmats=small.viewmats)
    return camera


def main():
    gaussians = knot(5000).to("cuda" if torch.cuda.is_available() else "cpu")
    video = po.Cameras.orbit(90, 3, width=160, height=120)[:10]  # four degrees a frame
    camera = video[0]
    for truth in video[1:]:
        photo = po.render(gaussians, truth).color[0]
        camera = track(gaussians, camera, photo + 0.02 * torch.randn_like(photo))
        covariance = 0.02**2 * po.pose_information(gaussians, camera)[0].inverse()
        error, expected = (camera.centers - truth.centers).norm(), covariance[:3, :3].trace().sqrt()
        print(f"frame {truth.names[0]}: off by {error:.4f}, where {expected:.4f} is expected")


if __name__ == "__main__":
    main()
