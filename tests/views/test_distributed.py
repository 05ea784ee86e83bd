"""Two gloo processes on loopback."""

import json
import os
import subprocess
import sys
from functools import partial

import pytest
import torch
import torch.distributed as dist

import poptimal_cuda as po

from .. import scenes
from ..files import ply_bytes, ply_columns, transforms, write

GAUSSIANS, CAMERAS = scenes.random_gaussians(0, 80, 1), scenes.sphere(13)
LOOPBACK = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def results(group):
    seen = po.hessian(GAUSSIANS, CAMERAS[:3], structure="block2", group=group)
    found = [seen.blocks().sum(0).flatten(), po.score_views(GAUSSIANS, CAMERAS, seen, group=group)]
    for criterion, cameras in (
        ("D", CAMERAS),
        ("T", CAMERAS),
        ("I", CAMERAS),
        ("I", CAMERAS[:1]),
        ("D", CAMERAS[:1]),
    ):
        found += po.select_views(
            GAUSSIANS, cameras, seen, count=min(5, len(cameras)), criterion=criterion, group=group
        )
    return torch.cat([values.double() for values in found]).tolist()


def one_less(like, count):
    """It differs with `count` in its very last entry."""
    changed = like.clone()
    changed.view(-1)[-1] -= count / 2
    return changed


VARIED = {
    "weights": lambda rank: one_less(torch.ones(80), rank),
    "pixel_weights": lambda rank: one_less(torch.ones(13, 21, 26), rank),
    "targets": lambda rank: CAMERAS[[0, 1 + rank]],
    "costs": lambda rank: one_less(torch.ones(13), rank),
    "gaussians": lambda rank: GAUSSIANS.replace(sh=GAUSSIANS.sh + rank),
}


def differently(group, name, rank):
    options = {"gaussians": GAUSSIANS, name: VARIED[name](rank)}
    seen = po.hessian(GAUSSIANS, CAMERAS[:3])
    po.select_views(candidates=CAMERAS, seen=seen, group=group, **options)
    return "agreed"


def outcome(call):
    try:
        return call()
    except (ValueError, RuntimeError) as error:
        return f"{type(error).__name__}: {error}"


def rank_main(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    group = dist.group.WORLD
    report = [
        results(group),
        outcome(lambda: po.hessian(GAUSSIANS, CAMERAS[rank:], group=group)),
        outcome(lambda: po.hessian(GAUSSIANS, CAMERAS, max_memory=[None, 10][rank], group=group)),
        [outcome(partial(differently, group, name, rank)) for name in VARIED],
        [outcome(partial(differently, group, name, 0)) for name in VARIED],
    ]
    if rank == 0:  # the other one dies without a word
        report.append(outcome(lambda: po.hessian(GAUSSIANS, CAMERAS, group=group)))
    print(json.dumps(report), flush=True)
    os._exit(0)


def test_ranks_agree_with_one_process_and_fail_together(tmp_path, request):
    code = "from tests.views.test_distributed import rank_main; rank_main({}, {!r})"
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", code.format(rank, str(tmp_path / "store"))],
            cwd=request.config.rootpath,
            env=LOOPBACK,
            stdout=subprocess.PIPE,
        )
        for rank in range(2)
    ]
    try:
        first, second = (
            json.loads(rank.communicate(timeout=120)[0].splitlines()[-1]) for rank in ranks
        )
    finally:
        for rank in ranks:
            rank.kill()
    assert first[0] == second[0] == pytest.approx(results(None), rel=1e-6)
    assert first[1] == second[1]
    assert "must pass the same scene, cameras and options" in first[1]
    assert "another rank of the group failed" in first[2]
    assert "raise max_memory" in second[2]
    assert "Error" in first[5]
    assert first[3] == second[3] == [first[1]] * len(VARIED)
    assert first[4] == second[4] == ["agreed"] * len(VARIED)


@pytest.mark.slow
def test_the_command_line_under_torchrun(tmp_path):
    files = (
        write(tmp_path / "s.ply", ply_bytes(ply_columns(GAUSSIANS))),
        write(tmp_path / "c.json", transforms(CAMERAS)),
    )
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={20000 + os.getpid() % 10000}",
    ]
    command = [
        "-m",
        "poptimal_cuda",
        "keyframes",
        *files,
        "--count",
        "4",
        "--device",
        "cpu",
        "--json",
    ]
    out = subprocess.check_output(torchrun + command, env=LOOPBACK, timeout=120)
    picks = [pick["index"] for pick in json.loads(out)["picks"]]
    assert picks == po.select_keyframes(GAUSSIANS, CAMERAS, count=4).indices.tolist()


@pytest.mark.parametrize("config", ["cuda:nccl", "cpu:nccl,cuda:nccl", "cpu:gloo"])
@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_a_group_is_sent_only_tensors_that_it_can_carry(fake_gpu, monkeypatch, config, where):
    """The first is what a plain init_process_group() gives on a machine with a GPU."""
    group, sent = dist.ProcessGroup(0, 2), set()
    monkeypatch.setattr(dist, "get_rank", lambda group: 0)
    monkeypatch.setattr(dist, "get_world_size", lambda group: 2)
    monkeypatch.setattr(dist, "get_backend_config", lambda group: config)
    monkeypatch.setattr(dist, "all_reduce", lambda tensor, *_, group: sent.add(tensor.device.type))
    seen = po.hessian(GAUSSIANS.to(where), CAMERAS, group=group)
    assert sent == {"cpu" if "gloo" in config else "cuda"}
    assert seen.device.type == where
