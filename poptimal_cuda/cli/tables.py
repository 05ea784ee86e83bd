"""Text for a terminal."""

from collections.abc import Iterable

from ..util.text import printable


def view_table(
    first_heading: str, views: Iterable[tuple[int, str, float]], number: str = "gain"
) -> str:
    """A numbered row for each (index, name, gain)."""
    rows = [(first_heading, "index", number, "name")]
    for place, (index, name, gain) in enumerate(views, start=1):
        rows.append((str(place), str(index), f"{gain:.6g}", printable(name)))
    return "\n".join(
        f"{place:>4}  {index:>6}  {gain:>12}  {name}" for place, index, gain, name in rows
    )
