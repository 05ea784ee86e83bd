"""The benchmark in rooms, for a few steps in a generated flat."""

import json

import pytest

from benchmarks.rooms import run, tables, world


def test_every_method_runs_on_the_same_start(tmp_path, monkeypatch, capsys):
    room = world.room_of("flat0")
    monkeypatch.setattr(room, "places", room.places[:120])  # one end of it
    monkeypatch.setattr(run, "CANDIDATES", 6)
    monkeypatch.setattr(run, "AREA_PER_STEP", len(room.surface) * world.PATCH**2 / 2)
    run.main(["--rooms", "flat0", "--seeds", "0", "--results", str(tmp_path), "--jobs", "1"])
    world.room_of.cache_clear()
    runs = {r["method"]: r for r in json.loads((tmp_path / "explore.json").read_text())["runs"]}
    assert set(runs) == set(run.METHODS)
    assert all(0 < r["coverage"][0] <= r["coverage"][1] <= 100 for r in runs.values())
    assert runs["oracle"]["coverage"][0] == max(r["coverage"][0] for r in runs.values())
    assert "Over the best baseline" in capsys.readouterr().out


@pytest.mark.parametrize(("other", "step", "lead"), [(60, 3, "+12.0"), (71, 2, "+9.0")])
def test_the_table_is_read_where_the_best_baseline_reaches_the_mark(other, step, lead):
    curves = {"a": [50, 65, 78], "b": [40, other, 75], "explore": [72, 80, 90]}
    records = [
        {"case": "room", "seed": 0, "method": method, "coverage": curve, "psnr": curve}
        for method, curve in curves.items()
    ]
    lines = tables.exploring(records).splitlines()
    assert f"step {step}" in lines[0]
    assert lines[-1].split(" | ")[3] == lead
