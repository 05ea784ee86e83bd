from PIL import Image

import poptimal_cuda as po


def test_it_writes_an_animation_and_the_map(run):
    status, out, _ = run("explore --robot ground --frames 3 --output flat.gif")
    assert status == 0
    assert out.startswith(f"{len(po.load_gaussians('flat.ply')):,} Gaussians from 3 frames")
    with Image.open("flat.gif") as animation:
        assert animation.n_frames == 2


def test_another_kind_of_output_is_refused(run):
    status, _, error = run("explore --output scene.ply")
    assert (status, "must end in .gif" in error) == (2, True)
