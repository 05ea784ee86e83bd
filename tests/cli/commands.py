"""What the `run` fixture's folder holds."""

import json

from .. import scenes

GAUSSIANS, CAMERAS = scenes.random_gaussians(0, 60, 1), scenes.sphere(9)


def result(run, line):
    """The JSON of a command that succeeds without a word."""
    status, out, err = run(f"{line} --json")
    assert (status, err) == (0, ""), err
    return json.loads(out)
