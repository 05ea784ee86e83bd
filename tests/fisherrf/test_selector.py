import subprocess
import sys

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda import fisherrf
from poptimal_cuda.engine import backend

from .. import scenes
from ..compare import assert_close
from . import inria

GAUSSIANS, CAMERAS = scenes.random_gaussians(3, 60, 2), scenes.sphere(10, 40, 30)
WHITE = torch.ones(3)


def nbvs(selector, count, exit_func=lambda: False, device="cpu"):
    model, cameras = (
        inria.Model(GAUSSIANS.to(device), 1),
        [inria.camera_of(c, device) for c in CAMERAS],
    )
    picks = selector.nbvs(
        model, inria.scene_of(cameras, 3), count, inria.PIPE, WHITE.to(device), exit_func
    )
    assert all(getattr(model, name).grad is None for name in inria.RAW)
    return picks


@pytest.mark.parametrize(
    "name",
    [
        *("degree0", "degree3_white", "inside_scene"),
        pytest.param("playbot_31k_selection", marks=pytest.mark.slow(on="emulated")),
    ],
)
@pytest.mark.parametrize(("key", "value"), [("small_lambda", 1e-6), ("lambda_2", 2)])
def test_picks_are_fisherrfs_own(device, data, name, key, value):
    file, model, cameras = inria.load_reference(data, name, device)
    selector, first = (
        fisherrf.HRegSelector(inria.arguments(reg_lambda=value)),
        int(file["train_count"]),
    )
    picks = selector.nbvs(
        model, inria.scene_of(cameras, first), 3, inria.PIPE, file["background"], lambda: False
    )
    assert picks == (file[f"picks_{key}"] + first).tolist()
    if "playbot" in name:
        return  # its scores still have FisherRF's fault in the stride of SH
    seen, candidates = map(po.Cameras.from_inria_cameras, (cameras[:first], cameras[first:]))
    scorer = selector.scorer(model, seen, candidates, file["background"], None)
    assert_close(scorer.gains(range(len(candidates))), file[f"scores_{key}"][0], rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 4),
        ({"filter_out_grad": [], "reg_lambda": 100}, 3),
        ({"filter_out_grad": ["xyz", "rgb", "rotation"], "I_acq_reg": True}, 2),
        ({"I_test": True}, 1),
        ({"I_test": True}, 2),
    ],
)
def test_picks_are_those_of_a_loop_over_the_rasteriser(device, options, count):
    args, model = inria.arguments(**options), inria.Model(GAUSSIANS.to(device), 1)
    names = zip(["xyz", "rgb", "sh", "scale", "rotation", "opacity"], inria.RAW, strict=True)
    kept = [getattr(model, raw) for name, raw in names if name not in args.filter_out_grad]
    numbers = []
    for camera in CAMERAS:
        image = fisherrf.modified_render(inria.camera_of(camera, device), model, inria.PIPE, WHITE)[
            "render"
        ]
        numbers.append(
            torch.cat([g.flatten() for g in torch.autograd.grad(image.sum(), kept)]).double()
        )
    total, expected = sum(numbers[-2:] if args.I_test else numbers[:3]), []
    sign = -1 if args.I_test and count == 1 else 1
    for _ in range(count):
        left = [i for i in range(3, 10) if i not in expected]
        scores = torch.stack([sign * (numbers[i] / (total + args.reg_lambda)).sum() for i in left])
        expected.append(left[scores.argmax()])
        total = total + numbers[expected[-1]]
    assert nbvs(fisherrf.HRegSelector(args), count, device=device) == expected


def test_one_argument_moves_to_pop_gs(device):
    gaussians = po.Gaussians.from_inria(inria.Model(GAUSSIANS, 1), background=(1, 1, 1))
    groups = ["means", "log_scales", "logit_opacities", "sh_dc", "sh_rest"]
    seen = po.hessian(gaussians, CAMERAS[:3], structure="block", parameters=groups)
    expected = po.select_views(gaussians, CAMERAS[3:], seen, count=3, criterion="D").indices + 3
    selector = fisherrf.HRegSelector(inria.arguments(), criterion="D", structure="block")
    assert nbvs(selector, 3, device=device) == expected.tolist()


@pytest.mark.parametrize("criterion", [None, "D"])
def test_only_a_call_to_exit_is_a_runtime_error(monkeypatch, criterion):
    selector, answers = (
        fisherrf.HRegSelector(inria.arguments(), criterion),
        iter([False, False, True]),
    )
    with pytest.raises(RuntimeError, match="exit early"):
        nbvs(selector, 2, lambda: next(answers))
    with pytest.raises(ValueError, match="at most the 7 candidates"):
        nbvs(selector, 8)

    def fail(device):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(backend, "engine_for", fail)
    with pytest.raises(fisherrf.SelectorError, match="out of memory") as caught:
        nbvs(selector, 2)
    assert not isinstance(caught.value, RuntimeError)


SCRIPT = """
import importlib.util, sys
import numpy, torch
from modified_diff_gaussian_rasterization import GaussianRasterizer
from modified_diff_gaussian_rasterization_depth import GaussianRasterizationSettings
from active import methods_dict
from tests.fisherrf.inria import arguments

if __name__ == "__main__":
    torch.save({"radius": numpy.float32(2), "rate": numpy.float64(1e-4)}, __file__ + ".ckpt")
    assert torch.load(__file__ + ".ckpt") == {"radius": 2, "rate": 1e-4}
    selector = methods_dict["H_reg"](arguments())
    print(sys.argv[1:], GaussianRasterizer.__module__, getattr(selector, "criterion", "theirs"),
          bool(importlib.util.find_spec("diff_gaussian_rasterization")))
"""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "None False"),
        (["--criterion", "t"], "T False"),
        (["--keep-selector", "--fork", "splatam"], "theirs True"),
    ],
)
def test_the_launcher_runs_an_unedited_checkout(tmp_path, request, flags, expected):
    (tmp_path / "active").mkdir()
    (tmp_path / "active/__init__.py").write_text(
        "from . import H_reg\nmethods_dict = {'H_reg': H_reg.HRegSelector}"
    )
    (tmp_path / "active/H_reg.py").write_text("HRegSelector = lambda args: args")
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [
        sys.executable,
        "-m",
        "poptimal_cuda.fisherrf",
        *flags,
        tmp_path / "train.py",
        "--fork",
        "x",
    ]
    out = subprocess.check_output(command, cwd=request.config.rootpath, text=True)
    assert out.strip() == f"['--fork', 'x'] poptimal_cuda.fisherrf.rasterizer {expected}"
