"""That the check of a GPU keeps to its deadline and loses no result. CI rehearses it whole."""

import json
import os
import sys

from benchmarks import gpu_check
from benchmarks.runner import Runner, Step


def test_the_steps_fit_the_deadline_and_go_in_order_of_value(tmp_path):
    for is_rehearsal in (False, True):
        steps = gpu_check.plan(None, tmp_path, is_rehearsal)
        assert sum(step.share for step in steps) <= gpu_check.DEADLINE < 600
        order = "build doctor agreement bench peers kernels tests sanitizers"
        assert [step.name for step in steps[1:9]] == order.split()


def test_a_step_that_hangs_costs_no_later_one_its_time(tmp_path):
    path = tmp_path / "results.json"

    def step(name, share, code, **more):
        return Step(name, share, [[sys.executable, "-Suc", code]], **more)

    steps = [
        step("hangs", 0.5, "import time; print('so far'); time.sleep(60)"),
        step("reads", 30, f"print(open({str(path)!r}).read().count('out of time'))"),
        step("fails", 30, "raise SystemExit(3)", is_vital=True),
        step("last", 30, "pass"),
    ]
    Runner(path, {}, tmp_path, dict(os.environ)).run(steps)
    records = json.loads(path.read_text())["steps"]
    assert [r["status"] for r in records.values()] == ["out of time", "passed", "failed", "not run"]
    assert (records["hangs"]["output"], records["reads"]["output"]) == (["so far"], ["1"])


def test_each_target_is_met_missed_or_not_measured():
    peers = [
        {"peer": "FisherRF", "not_timed": "it cannot be imported"},
        {"peer": "gsplat, view by view", "ours": "the diagonal", "ratio": 2.5},
        {"peer": "gsplat, in batches", "ours": "the diagonal", "ratio": 1.5},
        {"peer": "PyTorch", "ours": "the diagonal", "ratio": 900},
    ]
    rows = gpu_check.ratios(peers)
    assert [row["target"] for row in rows] == [30, 5, 2, 10]
    assert (rows[2]["ratio"], rows[2]["is_met"]) == (1.5, False)
    assert rows[0]["not_measured"] == "it cannot be imported"
