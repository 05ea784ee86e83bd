"""From an Aria recording to a token for each candidate view of one target.

    python examples/aria_recording.py MPS_FOLDER

The box is the coffee table in the sample recording of Meta's projectaria_tools.
"""

import sys

import poptimal_cuda as po
from poptimal_cuda import aria

VOXEL = 0.05  # metres
box = aria.Box.of([[-2.7, -4.2, -1.4], [-1.2, -2.7, -0.7]])

recording = aria.load_recording(sys.argv[1])
points, ray_map = recording.points.positions, recording.ray_map(VOXEL)
cells = box.cells(VOXEL)
p_surf = aria.surface_proxy(
    cells,
    semidense=aria.semidense_support(cells, points, VOXEL),
    unknown=ray_map.occupancy(cells) < 0,
)
history = aria.ViewHistory(cells).observe(recording.frames, ray_map=ray_map)

candidates = po.Cameras.orbit(60, 1.8, elevation=30, center=box.center, width=240, height=240)
support = aria.target_support_features(history, p_surf, candidates, ray_map=ray_map)
pooled = aria.pool_features(points, recording.points.dist_std[:, None], candidates, box)
rays = ray_map.query(candidates, box)
tokens = aria.candidate_tokens(candidates, box, support, pooled=pooled, rays=rays)
print(f"{int(tokens.valid.sum())} valid candidates, with {len(tokens.names)} channels each")

branches = aria.select_branches(history, p_surf, candidates, count=3, ray_map=ray_map)
for index, gain in zip(branches.indices.tolist(), branches.gains.tolist(), strict=True):
    print(f"candidate {index} at {candidates.centers[index].numpy().round(2)}: gain {gain:.1f}")
