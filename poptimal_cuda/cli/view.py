"""`poptimal view`: the scene and its picks in a browser."""

import socket
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from ..space.reach import scout
from ..viewer.session import Session
from .job import Job, output_files
from .running import Place, choose_device

if TYPE_CHECKING:
    from ..viewer.app import Viewer


def view(arguments: Namespace) -> int:
    with serving(arguments) as viewer:
        while True:  # until Ctrl+C
            viewer.step(0.5)


@contextmanager
def serving(arguments: Namespace) -> Iterator["Viewer"]:
    """The scene is on show before the picks are made."""
    try:
        from ..viewer.app import Viewer
    except ModuleNotFoundError as error:
        if error.name != "viser":
            raise
        raise ImportError("view needs viser: pip install 'poptimal-cuda[view]'") from error
    _check_host(arguments.host)
    job = Job(arguments, Place(choose_device(arguments.device)), output_files(arguments))
    with closing(Viewer(arguments.host, arguments.port, "poptimal")) as viewer:
        cameras = job.seen if len(job.seen) else job.candidates
        depth = scout(job.gaussians, cameras).depth
        viewer.show_scene(job.gaussians, job.seen, cameras[0], job.up, depth)
        host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
        print(
            *job.summary(),
            f"\nOpen http://{host}:{viewer.port}. Ctrl+C ends it.",
            *([] if arguments.output else ["Views are saved only if you give --output."]),
            sep="\n",
            flush=True,
        )
        count = arguments.count or min(4, len(job.candidates))
        subject = job.subject(job.history())
        session = Session(subject, count, job.scoring, screening=arguments.screening)

        viewer.start(session, lambda: job.save_poses(session.findings.views, session.gains))
        yield viewer


def _check_host(host: str) -> None:
    """viser would try one port after another on an address that is not this machine's."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, 0, flags=socket.AI_PASSIVE)[0]
        socket.create_server(address[:2], family=family).close()
    except (OSError, UnicodeError) as error:
        raise ValueError(f"--host must be an address of this machine, got {host!r}") from error
