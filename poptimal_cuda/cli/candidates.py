"""Which of a command's cameras have been seen, and which are candidates."""

from argparse import Namespace

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..views.proposals import Proposals, make_proposals
from ..views.proposals.survey import UnclearScene
from .inputs import Inputs

_GENERATED = 100


def divide(arguments: Namespace, inputs: Inputs) -> tuple[Cameras, list[int]]:
    """The views so far, and the candidates' indices: none if they are to be generated."""
    every = list(range(len(inputs.cameras)))
    if arguments.cameras and not every:
        raise ValueError(f"{arguments.cameras} has no cameras")
    if arguments.command == "keyframes":
        return inputs.cameras[:0], [] if arguments.generate else every
    seen, taken = inputs.find_seen()
    # A model looks good from the views that it was trained on, so its errors are sought elsewhere.
    shows_errors = arguments.command in ("uncertainty", "view")
    if arguments.seen is None and not len(seen) and (arguments.generate or shows_errors):
        return inputs.take_all_as_seen(), []
    if arguments.generate:
        return seen, []
    # A scene's other cameras were held out for testing, unless the user divides them.
    if inputs.pool:
        every = [] if taken is None else inputs.pool
    elif inputs.scene and not arguments.cameras and (arguments.seen is None or taken is None):
        every = []
    left = sorted(set(every) - set(taken or ()))
    if arguments.cameras and not left:
        raise ValueError(
            f"{arguments.cameras} has no camera that is not seen already: try --generate"
        )
    return seen, left


def generate(
    arguments: Namespace, inputs: Inputs, gaussians: Gaussians, seen: Cameras, metres: float | None
) -> Proposals:
    """`metres` are in one of the model's units. Where they are known, limits are in metres."""
    like, unit = seen if len(seen) else inputs.cameras, metres or 1
    try:
        made = make_proposals(
            gaussians,
            like,
            count=arguments.generate or _GENERATED,
            box=arguments.box,
            up=arguments.up or (None if len(like) else inputs.up),
            start=arguments.start,
            height=arguments.height and tuple(limit / unit for limit in arguments.height),
            within=arguments.within and arguments.within / unit,
        )
    except UnclearScene as error:
        message = f"{error.cause}: give --{error.keyword}, {error.remedy}"
        raise ValueError(f"{inputs.model.name} has no cameras, and {message}") from error
    return made._replace(cameras=inputs.with_given_lens(made.cameras))


def refuse_limits(arguments: Namespace) -> None:
    """Given candidates are taken as they are, and a limit that did nothing would mislead."""
    gives_directions = arguments.command not in ("score", "keyframes")  # which --up levels
    for name in ("start", "height", "within", *([] if gives_directions else ["up"])):
        if getattr(arguments, name) is not None:
            raise ValueError(f"--{name} is for generated candidates: add --generate")
