"""ARIA-NBV's target-support features and ray-aware scene memory. No Gaussians are involved.

>>> history = ViewHistory(cells).observe(past_cameras)
>>> target_support_features(history, p_surf, candidates).u_info
"""

from ..space.boxes import Box
from ..space.lenses import Views
from ..space.queries import Cells, Rays
from ..space.raymap import RayMap
from . import mps
from .bank import FeatureBank
from .diagnostics import Diagnostics, branch_overlap, diagnose
from .directions import ViewHistory, visibility
from .feature_grid import read_grid
from .lifting import lift_features
from .pooling import Pool, Pooled, pool_features
from .recording import Recording, load_recording
from .support import Branches, Reason, Support, select_branches, target_support_features
from .surfaces import semidense_support, surface_proxy
from .tokens import Tokens, candidate_tokens

__all__ = [
    "Box",
    "Branches",
    "Cells",
    "Diagnostics",
    "FeatureBank",
    "Pool",
    "Pooled",
    "RayMap",
    "Rays",
    "Reason",
    "Recording",
    "Support",
    "Tokens",
    "ViewHistory",
    "Views",
    "branch_overlap",
    "candidate_tokens",
    "diagnose",
    "lift_features",
    "load_recording",
    "mps",
    "pool_features",
    "read_grid",
    "select_branches",
    "semidense_support",
    "surface_proxy",
    "target_support_features",
    "visibility",
]
