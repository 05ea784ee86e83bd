"""The default criterion, in two rooms of which a few frames have been seen."""

import numpy as np
import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close
from ..space.rooms import HIGH, LOW, depth_of, looking, seen_part
from ..views import places

ROOM = places.model(places.box(LOW, HIGH, 0.3))
SEEN = looking((0, 0, 0), (0.5, 0, 60))
MODEL = seen_part(ROOM, SEEN)
REPEAT, HALF_NEW, NEW, ALSO_NEW = range(4)
POOL = looking((0, 0, 0), (0, 0.5, 310), (2, 1, 200), (-2, 1.5, 290), (-2.5, -1.5, 170))


def gains_of(pool=POOL, model=MODEL, seen=SEEN, **options):
    history = po.hessian(model, seen)
    return po.score_views(model, pool, history, criterion="explore", **options).cpu()


def picks_of(pool=POOL, model=MODEL, count=1, **options):
    best = po.select_views(model, pool, po.hessian(model, SEEN), count=count, **options)
    return best.indices.tolist()


def test_new_space_beats_a_repeat_on_every_device(device):
    gains = gains_of(model=MODEL.to(device))
    assert gains[NEW] > gains[HALF_NEW] > 5 * gains[REPEAT] > 0
    assert_close(gains, gains_of(), rtol=0.02)
    assert picks_of(model=MODEL.to(device)) == [NEW]


def test_it_picks_when_all_candidates_face_the_unknown(device):
    away = looking((-2.5, 0, 180), (-0.5, 0, 180))
    assert not po.score_views(MODEL, away, po.hessian(MODEL, SEEN)).any()
    assert picks_of(away, MODEL.to(device), count=2) == [1, 0]


def test_a_pick_leaves_nothing_for_its_near_copy_and_gains_only_fall(device):
    model, pool = MODEL.to(device), POOL + looking((2.01, 1, 200.3))
    best = po.select_views(model, pool, po.hessian(model, SEEN), count=len(pool))
    assert len({NEW, 5} & set(best.indices.tolist()[:4])) == 1
    assert (best.gains.diff() <= 0).all()
    assert best.gains[0].item() == pytest.approx(gains_of(pool, model).max().item(), rel=1e-4)


def test_near_copies_in_the_pool_hardly_change_a_gain():
    jitter = np.random.default_rng(0).uniform(-1, 1, (90, 3)) * [0.01, 0.01, 0.5]
    crowded = POOL + looking(*(jitter + np.array([0, 0.5, 310])).tolist())
    assert_close(gains_of(crowded)[: len(POOL)], gains_of(), rtol=0.1)


def test_a_camera_that_lingers_gets_one_keyframe():
    ball = scenes.random_gaussians(0, 150, scales=(0.05, 0.12), spread=0.4)
    jitter = 0.01 * torch.randn(90, 3, generator=torch.Generator().manual_seed(0))
    lens = {"width": 26, "height": 21, "fov": 45}
    pool = po.Cameras.look_at(jitter + torch.tensor([3.0, 0, 0]), **lens) + scenes.sphere(10)
    assert (po.select_keyframes(ball, pool, count=8).indices < 90).sum() <= 1


@pytest.mark.parametrize("factor", [100, 0.01])
def test_it_has_no_units(factor):
    scaling = np.diag([factor, factor, factor, 1.0])
    model = MODEL.replace(means=MODEL.means * factor, log_scales=MODEL.log_scales + np.log(factor))
    found = gains_of(POOL.transformed(scaling), model, SEEN.transformed(scaling))
    assert_close(found, gains_of(), rtol=0.02)


def test_once_all_is_seen_it_refines():
    seen = places.looking_about([(-1.5, 0, 1.3), (1.5, 0, 1.3)], 8)
    gains = gains_of(seen[[0]] + looking((0, -1.5, 45)), ROOM, seen)
    assert gains[1] > 3 * gains[0] > 0


def test_costs_divide_and_masked_pixels_find_nothing(device):
    model, costs = MODEL.to(device), torch.tensor([1.0, 1, 50, 50, 50])
    assert picks_of(model=model, costs=costs) == [HALF_NEW]
    mask = torch.ones(len(POOL), 30, 40)
    mask[NEW], mask[ALSO_NEW, :, 20:] = 0, 0
    shares = gains_of(model=model, pixel_weights=mask) / gains_of(model=model)
    assert shares[NEW] == 0
    assert 0.2 < shares[ALSO_NEW] < 0.8


def test_weights_and_targets_draw_picks_away_from_other_new_space(device):
    model, pool = MODEL.to(device), looking((2, 1, 200), (1.5, -1, 20))
    assert picks_of(pool, model) == [0]
    assert picks_of(pool, model, weights=model.in_box((2.9, -1, 0.5), (3.1, 1, 2))) == [1]
    assert picks_of(pool, model, targets=looking((1, 0, 0))) == [1]
    assert picks_of(pool, model, targets=looking((1, 0, 180))) == [0]


def test_gains_for_the_same_targets_do_not_depend_on_the_pool():
    assert_close(gains_of(POOL[1:3], targets=POOL), gains_of(targets=POOL)[1:3], rtol=1e-5)


def test_a_given_map_is_believed_and_left_alone(device):
    frames, model = SEEN + POOL[NEW], MODEL.to(device)
    space = po.SpaceMap(0.2, max_range=7).add(frames, depth=depth_of(frames))
    before = space.pack()[0], space.centers(0)
    gains = gains_of(model=model, space=space)
    assert gains[NEW] < 0.5 * gains[HALF_NEW]
    assert NEW not in picks_of(model=model, count=1, space=space)
    assert (space.pack()[0], space.centers(0).tolist()) == (before[0], before[1].tolist())


def test_a_map_in_other_units_is_refused():
    with pytest.raises(ValueError, match="millimetres"):
        gains_of(space=po.SpaceMap().add(SEEN, depth=1000 * depth_of(SEEN)))
    with pytest.raises(ValueError, match="space is only for criterion explore"):
        picks_of(criterion="I", space=po.SpaceMap())


def test_a_history_without_cameras_still_knows_what_it_has_seen():
    history = po.hessian(ROOM, SEEN[[0] * 5])
    history.cameras = None  # as in a file of version 1
    pool = looking((0, 0, 0), (0, 0, 180))
    assert po.select_views(ROOM, pool, history).indices.tolist() == [1]


def test_the_outlook_does_not_wait_or_launch_for_each_candidate(fake_gpu):
    model, random, totals = MODEL.to("cuda"), np.random.default_rng(0), []
    history = po.hessian(model, SEEN)
    for count in (20, 300):
        pool = looking(*random.uniform([-2, -1.5, 0], [2, 1.5, 360], (count, 3)).tolist())
        with fake_gpu.counting() as counts:
            po.score_views(model, pool, history, criterion="explore")
        events = counts.waits, counts.launches
        totals.append([sum("space/" in place for _, place in found) for found in events])
    assert 0 < totals[1][0] <= totals[0][0] + 3
    assert totals[1][1] <= totals[0][1] + 40
