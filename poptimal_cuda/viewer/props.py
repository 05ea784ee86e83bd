"""Splats and cameras in viser's scene."""

import math

import numpy as np
import torch
import viser
from torch import Tensor

from ..report.stage import corner_rays
from ..scene.cameras import Cameras
from ..scene.gaussians import SH_DC, Gaussians
from ..scene.poses import rigid, upright_frame
from ..util.colors import as_bytes
from ..util.rotations import matrices_of, quaternions_of

DEPTH = 4.0  # of a typical view, in viser's units: its controls and its float16 suit a room
MOST_SPLATS = 2_000_000  # a browser sorts them all for each frame
Color = tuple[int, int, int]


class Stage:
    """viser's frame has z up, and `origin` at 0. `depth` is that of a typical view."""

    def __init__(self, scene: viser.SceneApi, origin: Tensor, up: Tensor, depth: float) -> None:
        self.scene, self._scale = scene, DEPTH / depth
        self._turn = self._scale * upright_frame(up).numpy()
        self._similarity = rigid(self._turn, -self._turn @ origin.numpy())

    def place(self, cameras: Cameras) -> Cameras:
        return Cameras.join([cameras]).transformed(self._similarity)

    def camera_at(self, wxyz: np.ndarray, position: np.ndarray, like: Cameras) -> Cameras:
        """In the model's frame, from a pose in viser's, with the lens of `like`."""
        viewmats = np.linalg.inv(rigid(matrices_of(wxyz[None]), position[None]))
        posed = Cameras.join([like]).replace(viewmats=torch.from_numpy(viewmats))
        return posed.transformed(np.linalg.inv(self._similarity))

    def add_splats(self, gaussians: Gaussians) -> None:
        """They lose the colors that depend on the direction."""
        g = gaussians.detach()
        self._rows = torch.arange(len(g), device="cpu")
        if len(g) > MOST_SPLATS:
            areas = g.log_scales.sum(1) - g.log_scales.amin(1) + g.logit_opacities.sigmoid().log()
            self._rows = areas.topk(MOST_SPLATS).indices.cpu()
        g = g.replace(sh=g.sh[:, :1])[self._rows].to("cpu")
        turns = self._turn @ matrices_of(g.quats.double().numpy())
        # Beyond this a covariance overflows float16.
        scales = g.log_scales.float().exp().clamp(max=250 / self._scale)
        axes = torch.from_numpy(turns).float() * scales[:, None]
        self._colors = as_bytes(SH_DC * g.sh[:, 0].float() + 0.5).numpy()
        self._splats = self.scene.add_gaussian_splats(
            "/splats",
            centers=g.means.double().numpy() @ self._turn.T + self._similarity[:3, 3],
            covariances=(axes @ axes.mT).numpy(),
            rgbs=self._colors,
            opacities=g.logit_opacities.float().sigmoid()[:, None].numpy(),
        )

    def paint(self, colors: Tensor | None) -> None:
        """With [N, 3] on the CPU, or with their own."""
        self._splats.rgbs = self._colors if colors is None else as_bytes(colors[self._rows]).numpy()

    def add_cameras(self, name: str, cameras: Cameras, color: Color) -> viser.LineSegmentsHandle:
        """As one object, however many they are."""
        placed = self.place(cameras)
        corners = (eyes := placed.centers[:, None]) + 0.04 * DEPTH * corner_rays(placed)
        starts = torch.cat([eyes.expand_as(corners), corners], dim=1)
        ends = torch.cat([corners, corners.roll(1, 1)], dim=1)
        segments = torch.stack([starts, ends], dim=2).view(-1, 2, 3).numpy()
        return self.scene.add_line_segments(name, segments, color)

    def add_view(self, number: int, camera: Cameras, color: Color) -> viser.CameraFrustumHandle:
        """One that can be clicked, with its number. Removing it removes both."""
        placed, (width, height) = self.place(camera), camera.sizes[0].tolist()
        frustum = self.scene.add_camera_frustum(
            f"/view_{number}",
            fov=vertical_fov(camera),
            aspect=width / height,
            scale=0.06 * DEPTH,
            color=color,
            variant="filled",
            wxyz=quaternions_of(placed.viewmats[:, :3, :3].mT.numpy())[0],
            position=placed.centers[0].numpy(),
        )
        self.scene.add_label(f"/view_{number}/number", str(number), position=(0, 0, -0.01 * DEPTH))
        return frustum


def vertical_fov(camera: Cameras) -> float:
    return 2 * math.atan(int(camera.sizes[0, 1]) / 2 / float(camera.Ks[0, 1, 1]))
