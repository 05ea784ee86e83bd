import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def crate():
    """A box with blotches of color."""
    trimesh = pytest.importorskip("trimesh")
    from benchmarks.moving.objects import Shape

    mesh = trimesh.creation.box(bounds=[[-0.3, -0.2, 0], [0.3, 0.2, 0.6]])
    blotches = np.random.default_rng(0).integers(30, 225, (12, 12, 3), np.uint8)
    uv = mesh.vertices @ [[0.9, 0.2], [0.8, -0.3], [0, 1.1]] + [0.5, 0.15]
    texture = Image.fromarray(blotches).resize((192, 192), Image.Resampling.BICUBIC)
    mesh.visual = trimesh.visual.TextureVisuals(uv, image=texture)
    return Shape(mesh)


@pytest.fixture
def trial_of(crate, monkeypatch):
    """Makes a run of the simulator on the crate."""
    from benchmarks.moving import episodes, objects, sensor, simulator

    monkeypatch.setattr(objects, "shape_of", lambda _: crate)

    def make(
        method="ours", motion="bouncing", seed=0, steps=0, spacing=0.016, device="cpu", **faults
    ):
        episode = simulator.Episode("studio", "crate", motion, seed)
        trial = episodes.Trial(
            episode, method, sensor.Sensor(160, **faults), spacing=spacing, device=device
        )
        list(trial.steps(steps))
        return trial

    return make
