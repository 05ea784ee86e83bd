"""Two gloo processes on loopback."""

import json
import os
import subprocess
import sys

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
    assert "Error" in first[3]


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
