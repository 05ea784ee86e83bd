"""Generated buildings with thin walls and furniture, as blocks. Metres, with z up."""

from collections.abc import Iterator

import numpy as np

from ..mapping.rgbd import Array

HEIGHT, WALL, DOOR = 2.6, 0.06, 1.1
Block = tuple[float, float, float, float, float, float]  # the low corner, then the high one
_SHELL: Block = (0, 0, 0, 12, 9, HEIGHT)


def flat(seed: int) -> list[Block]:
    """12 x 9 m, split into six rooms that doors join."""
    random = np.random.default_rng([seed, 1])
    rooms, blocks = [(0.0, 0.0, 12.0, 9.0)], [_SHELL]
    while len(rooms) < 6:
        rooms.sort(key=lambda room: (room[2] - room[0]) * (room[3] - room[1]))
        x0, y0, x1, y1 = rooms.pop()
        share = random.uniform(0.38, 0.62)
        if x1 - x0 > y1 - y0:
            x = x0 + share * (x1 - x0)
            rooms += [(x0, y0, x, y1), (x, y0, x1, y1)]
            blocks += _wall(x, y0, y1, random)
        else:
            y = y0 + share * (y1 - y0)
            rooms += [(x0, y0, x1, y), (x0, y, x1, y1)]
            blocks += map(_transposed, _wall(y, x0, x1, random))
    doors = [np.add(wall[:2], wall[3:5]) / 2 for wall in blocks if wall[2] > 0]
    for x0, y0, x1, y1 in rooms:
        for _ in range(round((x1 - x0) * (y1 - y0) / 3.5)):
            make = (_table, _sofa, _cupboard, _shelves)[random.integers(4)]
            x, y = random.uniform(x0 + 0.9, x1 - 0.9), random.uniform(y0 + 0.9, y1 - 0.9)
            if min(np.hypot(*(door - (x, y))) for door in doors) < 1.7:
                continue
            parts = make(random) if random.random() < 0.5 else map(_transposed, make(random))
            blocks += (tuple(np.add(part, [x, y, 0] * 2)) for part in parts)
    return blocks


def shop(seed: int) -> list[Block]:
    """12 x 9 m, with rows of full shelves."""
    random, blocks = np.random.default_rng([seed, 2]), [_SHELL]
    for y in (1.8, 3.6, 5.4, 7.2):
        for x in np.arange(2, 10.5, 1.2):
            if random.random() < 0.75:
                blocks += (tuple(np.add(part, [x, y, 0] * 2)) for part in _shelves(random))
    return blocks


def paint(blocks: Array, points: Array) -> Array:
    """[..., 3]: the colors of points [..., 3] on the blocks with those numbers [...]."""
    tints = np.random.default_rng(0).uniform(0.25, 0.8, (max(0, blocks.max()) + 1, 3))
    waves = np.sin(points @ [[5, 2, 7], [3, 6, -4], [8, -5, 3]] + blocks[..., None])
    return tints[blocks] + 0.12 * waves


def shaded(colors: Array, normals: Array) -> Array:
    return (colors * (0.85 + normals @ [0.08, 0.04, 0.12])[..., None]).clip(0, 1)


def _transposed(block: Block) -> Block:
    x0, y0, z0, x1, y1, z1 = block
    return y0, x0, z0, y1, x1, z1


def _wall(x: float, y0: float, y1: float, random: np.random.Generator) -> list[Block]:
    """With a door at one end, where no later wall can meet it."""
    door = y0 + 0.1 if random.random() < 0.5 else y1 - 0.1 - DOOR
    spans = ((y0, door, 0), (door + DOOR, y1, 0), (door, door + DOOR, 2.1))
    return [(x - WALL / 2, a, z, x + WALL / 2, b, HEIGHT) for a, b, z in spans]


def _table(random: np.random.Generator) -> Iterator[Block]:
    x, y = random.uniform(0.4, 0.8), random.uniform(0.3, 0.45)
    yield -x, -y, 0.7, x, y, 0.75
    yield from ((a, b, 0, a + 0.06, b + 0.06, 0.7) for a in (-x, x - 0.06) for b in (-y, y - 0.06))


def _sofa(random: np.random.Generator) -> Iterator[Block]:
    x = random.uniform(0.45, 0.85)
    yield from ((-x, -0.4, 0, x, 0.4, 0.42), (-x, 0.2, 0.42, x, 0.4, 0.9))


def _cupboard(random: np.random.Generator) -> Iterator[Block]:
    yield -0.45, -0.25, 0, 0.45, 0.25, random.uniform(0.9, 2.0)


def _shelves(random: np.random.Generator) -> Iterator[Block]:
    yield -0.6, -0.015, 0, 0.6, 0.015, 1.9
    for z in (0.1, 0.7, 1.3):
        yield -0.6, -0.25, z, 0.6, 0.25, z + 0.03
        for x in (-0.55, -0.15, 0.25):
            if random.random() < 0.6:
                yield x, -0.2, z + 0.03, x + 0.3, 0.2, z + random.uniform(0.2, 0.45)
