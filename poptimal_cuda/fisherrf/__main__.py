"""Runs a script of an unedited FisherRF checkout on these kernels."""

import argparse
import runpy
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from ..util.argument_types import parse_bytes, parse_criterion
from . import HRegSelector, install


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m poptimal_cuda.fisherrf", description=__doc__)
    add = parser.add_argument
    add(
        "--criterion",
        type=parse_criterion,
        help="pick by T, A, D, E, a number p or your own FILE.py:NAME, on the exact Hessian",
    )
    add(
        "--structure",
        choices=["diagonal", "block2", "block"],
        default="diagonal",
        help="for --criterion",
    )
    add("--max-memory", type=parse_bytes, metavar="SIZE", help="for the selector, such as 2GB")
    add("--fork", choices=["splatam"], help="also stand in for diff_gaussian_rasterization")
    add("--keep-selector", action="store_true", help="replace only the rasteriser")
    add("script", type=Path, help="such as active_train.py")
    add("arguments", nargs=argparse.REMAINDER, help="for the script")
    options = parser.parse_args()
    if not options.script.is_file():
        parser.error(f"{options.script} is not a file")
    if options.keep_selector and options.criterion is not None:
        parser.error("--criterion needs the selector that --keep-selector leaves out")

    selector = partial(
        HRegSelector,
        criterion=options.criterion,
        structure=options.structure,
        max_memory=options.max_memory,
    )
    try:  # the script itself makes its selector only after it has loaded its data
        selector(
            SimpleNamespace(seed=0, reg_lambda=1, I_test=False, I_acq_reg=False, filter_out_grad=[])
        )
    except ValueError as error:
        parser.error(str(error))
    install(options.fork, selector=False if options.keep_selector else selector)
    sys.argv = [str(options.script), *options.arguments]
    sys.path.insert(0, str(options.script.resolve().parent))
    runpy.run_path(str(options.script), run_name="__main__")


if __name__ == "__main__":
    main()
