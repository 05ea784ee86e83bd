import pytest

from .commands import result


def test_score_ranks_first_what_select_picks_first(run):
    files = "scene.ply cameras.json --seen 0-2"
    picked, scored = result(run, f"select {files}"), result(run, f"score {files}")
    assert picked["criterion"] == scored["criterion"] == "explore"
    best = max(scored["scores"], key=lambda view: view["gain"])
    assert picked["picks"][0]["index"] == best["index"]
    assert picked["picks"][0]["gain"] == pytest.approx(best["gain"], rel=1e-4)


def test_keyframes_are_picked_by_the_default_and_ranked_by_criterion_i(run):
    line = "keyframes scene.ply cameras.json --count 2"
    assert result(run, line)["criterion"] == "explore"
    assert result(run, f"{line} --rank")["criterion"] == "I"
    assert result(run, f"{line} --rank --criterion 0")["criterion"] == 0
