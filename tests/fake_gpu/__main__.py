"""Runs a module on the fake GPU.

python -m tests.fake_gpu [--emulated] [--default] poptimal_cuda select scene.ply
"""

import argparse
import runpy
import sys

from . import FakeGPU

parser = argparse.ArgumentParser("python -m tests.fake_gpu", description=__doc__.splitlines()[0])
parser.add_argument("--emulated", action="store_true", help="run the CUDA kernels, emulated")
parser.add_argument("--default", action="store_true", help="make it torch's default device")
parser.add_argument("command", nargs=argparse.REMAINDER, metavar="MODULE ...")
arguments = parser.parse_args()
sys.argv = arguments.command
with FakeGPU(emulated=arguments.emulated, is_default=arguments.default):
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
