"""OctoMap, as the oracle of the tests and the peer that is timed."""

import numpy as np
import octomap
from numpy.typing import NDArray
from torch import Tensor

import poptimal_cuda as po

from ..meshes import pixel_rays


class Octree:
    def __init__(self, voxel_size: float) -> None:
        self.tree = octomap.OcTree(voxel_size)
        self.tree.setClampingThresMin(1e-300)
        self.tree.setClampingThresMax(1 - 1e-16)

    def integrate(self, depths: Tensor, cameras: po.Cameras) -> "Octree":
        for depth, camera in zip(depths.cpu().numpy(), cameras, strict=True):
            origin, directions = pixel_rays(camera)
            self.tree.insertPointCloud((origin + directions * depth[..., None])[depth > 0], origin)
        return self

    def occupancy(self, points: Tensor) -> NDArray[np.int32]:
        return self.tree.getLabels(points.cpu().double().numpy())

    def query(self, cameras: po.Cameras, reach: float) -> tuple[NDArray[np.bool_], NDArray]:
        """For each pixel, whether its ray meets an occupied cell, and that cell's center."""
        hits = np.empty((len(cameras), cameras.height * cameras.width), bool)
        ends = np.empty((*hits.shape, 3))
        for view, camera in enumerate(cameras):
            origin, directions = pixel_rays(camera)
            hits[view] = [
                self.tree.castRay(origin, way, end, True, reach)
                for way, end in zip(directions.reshape(-1, 3), ends[view], strict=True)
            ]
        return hits, ends
