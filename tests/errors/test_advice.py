import json

import numpy as np
import pytest
import torch

import poptimal_cuda as po

from .walls import facing, photographs, stained, wall

WALL, SEEN = wall(), facing(*np.linspace(-2.8, 0.4, 12))
HESSIAN, TARGETS = po.hessian(WALL, SEEN), facing(*np.linspace(-2.7, 2.7, 10))
GRAIN = 0.02 * torch.randn(12, 32, 48, 3, generator=torch.Generator().manual_seed(0))
IMAGES = photographs(WALL, SEEN) + GRAIN


def test_the_pick_that_shows_what_is_unseen_raises_the_psnr_and_mends_its_region(device):
    errors = po.ErrorModel(WALL.to(device), HESSIAN, images=IMAGES)
    advice = errors.advise(facing(-2, 2.5, 2.5), TARGETS)
    assert advice.psnr[0].value == pytest.approx(float(errors.psnr(TARGETS).mean()), abs=0.1)
    repeat, new, again = np.diff([estimate.value for estimate in advice.psnr])
    assert new > 1
    assert 0 <= repeat < new / 4
    assert 0 <= again < new / 4
    assert advice.rises[1].value == pytest.approx(repeat + new)
    assert all(low < value < high for value, low, high in advice.psnr + advice.rises)

    worst = advice.regions[0]
    assert worst.center[0] > 1.5
    assert abs(worst.center[1]) < 0.1
    assert (worst.pick, worst.view >= 7, worst.rise > 1) == (1, True, True)
    assert worst.psnr < advice.psnr[0].value
    assert sum(region.share for region in advice.regions) <= 1
    assert json.loads(json.dumps(advice.as_dict()))["regions"][0]["pick"] == 1


def test_a_region_that_no_pick_sees_has_none():
    errors = po.ErrorModel(WALL, HESSIAN, images=IMAGES)
    for picks in (facing(-2), SEEN[:0]):
        assert {region.pick for region in errors.advise(picks, TARGETS).regions} == {None}
    with pytest.raises(ValueError, match="targets must hold at least one camera"):
        errors.advise(SEEN, SEEN[:0])


def test_a_camera_that_lingers_does_not_move_the_psnr():
    errors = po.ErrorModel(WALL, HESSIAN, images=IMAGES)
    spread = facing(*np.linspace(-2.7, 2.7, 60))
    lingering = spread + facing(*np.linspace(2.6, 2.601, 200))
    first, second = (errors.advise(SEEN[:0], t).psnr[0].value for t in (spread, lingering))
    assert first == pytest.approx(second, abs=0.4)


def test_photographs_that_disagree_are_named_with_their_cause(device):
    def suspects(images):
        found = po.ErrorModel(WALL.to(device), HESSIAN, images=images).suspects()
        assert [one.psnr for one in found] == sorted(one.psnr for one in found)
        return {one.name: (one.index, one.cause) for one in found}

    assert suspects(IMAGES) == suspects(None) == {}
    images = list(IMAGES.clone())
    images[0] = None
    images[2] = torch.nn.functional.avg_pool2d(
        images[2].permute(2, 0, 1), (1, 7), 1, (0, 3), count_include_pad=False
    ).permute(1, 2, 0)
    images[5] = photographs(WALL, facing(float(SEEN.centers[5, 0]) + 0.07))[0] + GRAIN[5]
    images[7] *= 1.25
    images[9][10:20, 20:26] += 0.3 * torch.tensor([1, -1, 0])
    causes = {2: "blurred", 5: "shifted", 7: "exposure", 9: "different"}
    assert suspects(images) == {str(index): (index, cause) for index, cause in causes.items()}


def test_a_photograph_that_fits_better_than_most_is_not_called_badly_exposed():
    images = photographs(WALL, SEEN) + 4 * GRAIN
    images[7] += 0.06
    assert [one.cause for one in po.ErrorModel(WALL, HESSIAN, images=images).suspects()] == [
        "exposure"
    ]
    images[7] -= 4 * GRAIN[7]
    found = po.ErrorModel(WALL, HESSIAN, images=images).suspects()
    assert "exposure" not in [one.cause for one in found]


def test_a_fault_of_the_model_blames_no_photograph():
    images = photographs(stained(WALL, -1.2), SEEN) + GRAIN
    assert po.ErrorModel(WALL, HESSIAN, images=images).suspects() == []
