import dataclasses
import math

import numpy as np
import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.errors.calibration import calibration_for
from poptimal_cuda.errors.evidence import CONDITIONS, TERMS

from .. import scenes
from .walls import facing, photographs, stained, wall

WALL, SEEN = wall(), facing(-2.4, -2, -1.6, -1.2)
REAL = stained(WALL, -1.5, 0.2)
IMAGES, HESSIAN = photographs(REAL, SEEN), po.hessian(WALL, SEEN)
NEW = facing(-1.8, 0, 2.5, distance=1.8)  # among the seen views, beside them, and far from them


def correlation(first, second):
    return float(torch.stack([first.flatten(), second.flatten()]).corrcoef()[0, 1])


def test_a_residual_shows_where_its_surface_does(device):
    truth = (photographs(WALL, NEW[0]) - photographs(REAL, NEW[0])).abs().mean(3)
    found = po.predict_error(WALL.to(device), NEW[0], HESSIAN, images=IMAGES)
    assert (found.shape, found.dtype, found.device) == ((1, 32, 48), torch.float32, device)
    assert correlation(found.cpu(), truth) > 0.85
    assert 0.5 < found.cpu()[truth > 0.2].mean() / truth[truth > 0.2].mean() < 2
    assert correlation(po.predict_error(WALL, NEW[0], HESSIAN), truth) < 0.4


@pytest.mark.parametrize("noise", [None, 0.02])
def test_error_grows_away_from_the_seen_views(noise):
    grain = torch.randn(IMAGES.shape, generator=torch.Generator().manual_seed(0))
    images = noise and photographs(WALL, SEEN) + noise * grain
    errors = po.ErrorModel(WALL, HESSIAN, images=images)
    near, beside, far = errors.psnr(NEW).tolist()
    assert near > beside + 1 > far + 2
    means = errors.render(NEW).mean((1, 2))
    assert means[0] < means[1] < means[2]
    each = errors.per_gaussian(NEW)
    x, _, z = WALL.means.T
    assert (
        each[(x > 1.5) & (z.abs() < 0.5)].min()
        > each[((x + 1.8).abs() < 0.3) & (z.abs() < 0.5)].max()
    )


def test_a_hole_in_a_place_is_wrong_but_the_background_of_an_object_is_right(device):
    away = po.Cameras.look_at([[0, -2, 0]], (0, -9, 0), width=48, height=32)
    assert po.predict_error(WALL.to(device), away, HESSIAN).min() > 0.15
    thing, around = scenes.random_gaussians(0, 20, spread=0.3).to(device), scenes.sphere(6)
    errors = po.ErrorModel(thing, po.hessian(thing, around))
    assert errors.render(scenes.facing_away()).max() < 1e-3
    assert errors.render(around[0]).max() > 0.01


def test_the_units_the_origin_and_the_batches_change_nothing():
    expected = po.predict_error(WALL, NEW, HESSIAN, images=IMAGES)
    similarity = np.diag([50.0, 50, 50, 1])
    similarity[:3, 3] = 4e6
    large = WALL.replace(
        means=50 * WALL.means.double() + 4e6, log_scales=WALL.log_scales + math.log(50)
    )
    seen = po.hessian(large, SEEN.transformed(similarity))
    found = po.predict_error(large, NEW.transformed(similarity), seen, images=IMAGES)
    assert (found - expected).abs().mean() < 0.01 * expected.mean()
    by_one = po.predict_error(WALL, NEW, HESSIAN, images=IMAGES, max_memory=350_000)
    torch.testing.assert_close(by_one, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("how", [{"structure": "block"}, {"parameters": ["quats"]}])
def test_any_kind_of_hessian_will_do(how):
    found = po.predict_error(WALL, NEW, po.hessian(WALL, SEEN, **how))
    torch.testing.assert_close(found, po.predict_error(WALL, NEW, HESSIAN), atol=1e-4, rtol=0)


def test_many_seen_views_keep_the_only_one_of_a_corner():
    seen = facing(*np.linspace(-2.5, -2, 30), 2)
    images = photographs(real := stained(WALL, 2), seen)
    view = facing(1.7)
    truth = (photographs(WALL, view) - photographs(real, view)).abs().mean(3)
    assert (
        correlation(po.predict_error(WALL, view, po.hessian(WALL, seen), images=images), truth)
        > 0.8
    )


def test_photographs_in_other_forms_give_the_same(device):
    def predict(images):
        return po.predict_error(WALL.to(device), NEW[0], HESSIAN, images=images).cpu()

    expected = predict(IMAGES)
    as_bytes = (255 * IMAGES).round().byte()
    larger = IMAGES.repeat_interleave(2, 1).repeat_interleave(2, 2)
    for images in (
        as_bytes.numpy(),
        larger.to(device),
        [as_bytes[0], larger[1], *IMAGES[2:].double()],
    ):
        assert (predict(images) - expected).abs().mean() < 0.002
    assert correlation(predict([None, *IMAGES[1:]]), expected) > 0.95
    assert correlation(predict(photographs(REAL, SEEN.scaled(0.5))), expected) > 0.9
    assert torch.equal(predict([None] * 4), predict(None))


def test_cameras_of_mixed_sizes():
    seen = SEEN[:2] + facing(-1.6, -1.2, width=30, height=40)
    errors = po.ErrorModel(
        WALL, po.hessian(WALL, seen), images=[photographs(REAL, c)[0] for c in seen]
    )
    views = NEW[0] + facing(2.5, width=3, height=1) + facing(2.5, width=900, height=20)
    assert errors.psnr(views).tolist() == pytest.approx([float(errors.psnr(v)) for v in views])
    assert len(errors.advise(views, views).psnr) == 4


def test_nothing_seen_no_cameras_and_no_gaussians(device):
    model = WALL.to(device)
    blind = po.ErrorModel(model, po.hessian(model, SEEN[:0]))
    assert blind.psnr(NEW[0]) < po.ErrorModel(model, HESSIAN).psnr(NEW[0]) - 3
    assert blind.per_gaussian().isfinite().all()
    assert blind.advise(NEW[:1], NEW[:1]).rises[0].value > 1
    assert blind.render(NEW[:0]).shape == (0, 32, 48)
    nothing = model[:0]
    assert po.predict_error(nothing, NEW, po.hessian(nothing, SEEN)).isfinite().all()


def test_it_keeps_the_model_as_it_was_and_leaves_the_callers_tensors_alone():
    model, images = WALL.clone(), IMAGES.clone()
    model.means.requires_grad_()
    errors = po.ErrorModel(model, HESSIAN, images=images)
    before = errors.render(NEW)
    assert torch.equal(images, IMAGES)
    assert torch.equal(model.sh, WALL.sh)
    assert not before.requires_grad
    model.log_scales += 1
    with torch.inference_mode():
        assert torch.equal(errors.render(NEW), before)


def test_more_views_cost_no_more_waits_or_launches(fake_gpu):
    def count(views):
        cameras = facing(*np.linspace(-2, 2, views))
        model = WALL.to("cuda")
        seen, images = po.hessian(model, cameras), photographs(model, cameras)
        with fake_gpu.counting() as counts:
            po.predict_error(model, cameras, seen, images=images)
        return len(counts.waits), len(counts.launches)

    assert count(3) == count(9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": IMAGES[:3]}, "each of the 4 cameras of seen, got 3"),
        ({"images": 255 * IMAGES}, "divide them by 255"),
        ({"images": IMAGES * math.nan}, "be finite"),
        ({"images": IMAGES.permute(0, 3, 1, 2)}, r"images\[0\] must have shape \[H, W, 3\]"),
        ({"images": IMAGES.transpose(1, 2)}, "camera '0' is 32 x 48, which is not the shape"),
        ({"images": iter(IMAGES)}, "must be a tensor or a list"),
        ({"seen": dataclasses.replace(HESSIAN, cameras=None)}, "does not hold its cameras"),
        ({"seen": po.hessian(WALL, facing(50))}, "different coordinate frames"),
        ({"seen": SEEN}, "seen must be a Hessian"),
        ({"gaussians": WALL[:5]}, "Hessian of 861 Gaussians"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        po.predict_error(**{"gaussians": WALL, "cameras": NEW, "seen": HESSIAN} | changes)


@pytest.mark.parametrize("has_photographs", [False, True])
def test_the_constants_are_for_these_terms(has_photographs):
    weights = calibration_for(has_photographs).weights
    assert tuple(weights) == TERMS
    assert {len(row) for row in weights.values()} == {len(CONDITIONS)}


def test_it_follows_the_true_error_of_a_trained_model(data):
    from poptimal_cuda.io.cameras import read_listing
    from poptimal_cuda.io.photographs import Photographs

    white = po.RenderSettings.inria((1, 1, 1))
    model = po.load_gaussians(data / "splats/chair_partial.ply").replace(settings=white)
    train, test = (
        read_listing(data / f"captures/chair/transforms_{s}.json") for s in ("train", "test")
    )
    seen = po.hessian(model, train.cameras[[8, 26, 31, 32, 56, 62, 66, 85, 92, 99]])
    cameras = test.cameras[::3]
    truth = torch.stack(Photographs(test.photographs[::3], cameras, white.background)[:])
    truth = (photographs(model, cameras) - truth).abs().mean(3)
    found = po.predict_error(model, cameras, seen)
    assert correlation(found, truth) > 0.7
    assert correlation(found.mean((1, 2)), truth.mean((1, 2))) > 0.9
    assert 0.5 < found.mean() / truth.mean() < 2
