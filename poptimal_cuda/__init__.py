"""Next-best-view selection for 3D Gaussian Splatting, on fused CUDA and SIMD kernels.

>>> gaussians = load_gaussians("point_cloud.ply")
>>> cameras = load_cameras("transforms_train.json")
>>> seen = hessian(gaussians, cameras[:4])
>>> select_views(gaussians, cameras[4:], seen, count=3).indices
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .criteria.custom import BlockCriterion as BlockCriterion
    from .criteria.custom import Chunk as Chunk
    from .criteria.uncertainty import uncertainty as uncertainty
    from .errors.keyframes import choose_frames as choose_frames
    from .errors.model import ErrorModel as ErrorModel
    from .errors.model import predict_error as predict_error
    from .errors.sharpness import sharpness_of as sharpness_of
    from .explorer import Drone as Drone
    from .explorer import Explorer as Explorer
    from .explorer import GroundRobot as GroundRobot
    from .io.cameras import load_cameras as load_cameras
    from .io.outputs import Scene as Scene
    from .io.outputs import load_scene as load_scene
    from .io.ply import save_gaussians as save_gaussians
    from .io.saving import save_cameras as save_cameras
    from .io.splats import load_gaussians as load_gaussians
    from .pruning.importance import importance as importance
    from .pruning.levels import Level as Level
    from .pruning.levels import levels_of_detail as levels_of_detail
    from .pruning.levels import prune as prune
    from .raster.accumulation import hessian as hessian
    from .raster.descent import damped_step as damped_step
    from .raster.fitting import GaussNewton as GaussNewton
    from .raster.fitting import gauss_newton as gauss_newton
    from .raster.hessians import Hessian as Hessian
    from .raster.history import History as History
    from .raster.poses import PoseFit as PoseFit
    from .raster.poses import pose_gauss_newton as pose_gauss_newton
    from .raster.poses import pose_information as pose_information
    from .raster.rendering import Rendering as Rendering
    from .raster.rendering import render as render
    from .scene.cameras import Cameras as Cameras
    from .scene.gaussians import Gaussians as Gaussians
    from .scene.settings import RenderSettings as RenderSettings
    from .scene.twists import apply_twists as apply_twists
    from .space.space_map import SpaceMap as SpaceMap
    from .views.directions import Direction as Direction
    from .views.directions import directions_to as directions_to
    from .views.gaussian_gains import gaussian_gains as gaussian_gains
    from .views.localization import PoseErrors as PoseErrors
    from .views.localization import pose_errors as pose_errors
    from .views.paths import score_paths as score_paths
    from .views.proposals import propose_views as propose_views
    from .views.refinement import refine_views as refine_views
    from .views.scoring import score_views as score_views
    from .views.selection import Selection as Selection
    from .views.selection import removal_losses as removal_losses
    from .views.selection import select_keyframes as select_keyframes
    from .views.selection import select_views as select_views
    from .views.variance import render_variance as render_variance

__version__ = "0.1.0"

# Names load on first use: `poptimal --help` need not wait for torch, and `poptimal doctor` can
# report on an install that is broken.
_MODULE_FROM_NAME = {
    "BlockCriterion": "criteria.custom",
    "Cameras": "scene.cameras",
    "Chunk": "criteria.custom",
    "Direction": "views.directions",
    "Drone": "explorer",
    "ErrorModel": "errors.model",
    "Explorer": "explorer",
    "GaussNewton": "raster.fitting",
    "Gaussians": "scene.gaussians",
    "GroundRobot": "explorer",
    "Hessian": "raster.hessians",
    "History": "raster.history",
    "Level": "pruning.levels",
    "PoseErrors": "views.localization",
    "PoseFit": "raster.poses",
    "RenderSettings": "scene.settings",
    "Rendering": "raster.rendering",
    "Scene": "io.outputs",
    "Selection": "views.selection",
    "SpaceMap": "space.space_map",
    "apply_twists": "scene.twists",
    "choose_frames": "errors.keyframes",
    "damped_step": "raster.descent",
    "directions_to": "views.directions",
    "gauss_newton": "raster.fitting",
    "gaussian_gains": "views.gaussian_gains",
    "hessian": "raster.accumulation",
    "importance": "pruning.importance",
    "levels_of_detail": "pruning.levels",
    "load_cameras": "io.cameras",
    "load_gaussians": "io.splats",
    "load_scene": "io.outputs",
    "pose_errors": "views.localization",
    "pose_gauss_newton": "raster.poses",
    "pose_information": "raster.poses",
    "predict_error": "errors.model",
    "propose_views": "views.proposals",
    "prune": "pruning.levels",
    "refine_views": "views.refinement",
    "removal_losses": "views.selection",
    "render": "raster.rendering",
    "render_variance": "views.variance",
    "save_cameras": "io.saving",
    "save_gaussians": "io.ply",
    "score_paths": "views.paths",
    "score_views": "views.scoring",
    "select_keyframes": "views.selection",
    "select_views": "views.selection",
    "sharpness_of": "errors.sharpness",
    "uncertainty": "criteria.uncertainty",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULE_FROM_NAME)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_FROM_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f".{_MODULE_FROM_NAME[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
