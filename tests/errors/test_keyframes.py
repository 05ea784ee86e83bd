import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter1d

import poptimal_cuda as po
from poptimal_cuda.errors import keyframes
from poptimal_cuda.errors.point_depth import depth_from_points

from .walls import facing, wall

POINTS, WALK = wall().means, facing(*np.linspace(-3, 3, 31))


def chosen_x(cameras, points=POINTS, **options):
    return sorted(cameras.centers[po.choose_frames(cameras, points, **options).indices, 0].tolist())


def test_frames_are_spread_and_a_camera_that_lingers_wins_none():
    expected = chosen_x(WALK, count=5)
    assert np.diff(expected).min() > 0.9
    assert (expected[0] < -2.3, expected[-1] > 2.3) == (True, True)
    lingering = WALK + facing(*np.linspace(1, 1.01, 200))
    assert chosen_x(lingering, count=5) == pytest.approx(expected, abs=0.25)


def test_a_camera_that_turns_on_the_spot_gives_a_frame_for_each_side():
    turns = torch.linspace(0, 2 * np.pi, 41)[:-1]
    aims = torch.stack([turns.cos(), turns.sin(), 0 * turns], 1)
    cameras = po.Cameras.look_at(torch.zeros(40, 3), aims, fov=70)
    around = torch.randn(3000, 3, generator=torch.Generator().manual_seed(0))
    best = po.choose_frames(cameras, 3 * around / around.norm(dim=1, keepdim=True), count=6)
    picks = sorted(best.indices.tolist())
    assert np.diff([*picks, picks[0] + 40]).max() <= 8  # a frame is 7.8 steps wide
    assert best.gains.tolist() == sorted(best.gains.tolist(), reverse=True)
    assert 0.9 < best.gains.sum() <= 1


def test_lazy_picks_are_those_of_a_plain_search_and_exchanges_only_improve():
    told = torch.rand(40, 300, generator=torch.Generator().manual_seed(0)) ** 30

    def error(rows):
        return float((1 / (1 + told.double()[rows].sum(0) / keyframes._PRIOR)).mean())

    expected = []
    for _ in range(8):
        expected.append(min({*range(40)} - {*expected}, key=lambda row: error([*expected, row])))
    picks, gains = keyframes._greedy(told, 8)
    assert picks == expected
    assert sum(gains) == pytest.approx(1 - error(picks), rel=1e-4)
    exchanged = keyframes._exchanged(told, list(range(8)), torch.arange(40.0)[:, None])
    assert len(set(exchanged)) == 8
    assert error(exchanged) < error(list(range(8)))


def test_blurred_frames_give_way_to_sharp_neighbors():
    random = np.random.default_rng(0)
    images = random.uniform(0, 255, (31, 40, 60)) * random.uniform(0.3, 1, (31, 1, 1))
    usual = po.choose_frames(WALK, POINTS, count=5).indices.tolist()
    for place, index in enumerate(usual):
        images[index] = uniform_filter1d(images[index], 4, axis=place % 2)
    sharpness = torch.stack([po.sharpness_of(image) for image in images.astype(np.uint8)])
    picks = po.choose_frames(WALK, POINTS, count=5, sharpness=sharpness).indices.tolist()
    assert not set(picks) & set(usual)
    assert sorted(picks) == pytest.approx(sorted(usual), abs=2)


def test_sharpness_does_not_depend_on_exposure_or_form():
    image = torch.rand(30, 40, 3, generator=torch.Generator().manual_seed(0))
    expected = po.sharpness_of(image)
    torch.testing.assert_close(po.sharpness_of(0.1 + 0.3 * image), expected)
    torch.testing.assert_close(
        po.sharpness_of((255 * image[..., 1]).byte().numpy()), expected, atol=0.01, rtol=0
    )
    assert po.sharpness_of(np.zeros((1, 9))).tolist() == [0] * 4
    with pytest.raises(ValueError, match=r"\[H, W\] or \[H, W, 3\], got \[3, 30, 40\]"):
        po.sharpness_of(image.permute(2, 0, 1))


def test_tracks_say_which_of_two_walls_a_camera_sees():
    near = POINTS * torch.tensor([0.4, 1, 0.4])  # so that both look as dense
    cameras, both = facing(0, 0), torch.cat([near, POINTS + torch.tensor([0, 3, 0])]).double()
    behind = torch.arange(len(POINTS), len(both))
    views, _ = depth_from_points(cameras, both, torch.stack([0 * behind, behind], 1))
    assert views.depth[0].flatten().tolist() == pytest.approx([5] * 192, rel=0.01)
    assert 2 < views.depth[1].median() < 3.5  # it has no tracks, so the near wall hides the far one


def test_the_units_the_origin_and_the_device_change_nothing(device):
    similarity = np.diag([64.0, 64, 64, 1])
    similarity[:3, 3] = 4e6
    far = WALK.transformed(similarity).to(device), (64 * POINTS.double() + 4e6).to(device)
    found, expected = (po.choose_frames(*own, count=4) for own in (far, (WALK, POINTS)))
    assert sorted(found.indices.tolist()) == sorted(expected.indices.tolist())


def test_none_all_and_copies():
    assert po.choose_frames(WALK, POINTS, count=0).indices.tolist() == []
    assert sorted(po.choose_frames(WALK, POINTS, count=31).indices.tolist()) == list(range(31))
    assert len(set(po.choose_frames(facing(0, 0, 0), POINTS, count=2).indices.tolist())) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"count": 32}, "at most the 31"),
        ({"points": POINTS[:0]}, "at least one point"),
        ({"points": POINTS * np.nan}, r"points\[0\] must be finite"),
        ({"points": POINTS - torch.tensor([0, 9, 0])}, "different coordinate frames"),
        ({"tracks": [[0, 1], [31, 1]]}, r"tracks\[1\] must be a camera under 31"),
        ({"tracks": [0, 1]}, r"shape \[m, 2\]"),
        ({"sharpness": torch.ones(30)}, r"sharpness must have shape \[31, k\]"),
        ({"sharpness": -torch.ones(31)}, "from 0 up"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        po.choose_frames(**{"cameras": WALK, "points": POINTS, "count": 3} | changes)
