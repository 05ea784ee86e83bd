"""Text for a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from ..util.text import printable


def view_table(
    first_heading: str,
    views: Iterable[tuple[int, str, float]],
    number: str = "gain",
    columns: Mapping[str, Sequence[str]] | None = None,
    notes: Sequence[str] = (),
) -> str:
    """A numbered row for each (index, name, gain), with more `columns` and a note beneath it."""

    def line(place: object, index: object, gain: str, more: Iterable[str], name: str) -> str:
        cells = "".join(f"{cell:>9}  " for cell in more)
        return f"{place!s:>4}  {index!s:>6}  {gain:>12}  {cells}{printable(name)}"

    columns = columns or {}
    lines = [line(first_heading, "index", number, columns, "name")]
    for row, (index, name, gain) in enumerate(views):
        lines.append(line(row + 1, index, f"{gain:.6g}", (c[row] for c in columns.values()), name))
        if notes and notes[row]:
            lines.append(f"{'':6}{printable(notes[row])}")
    return "\n".join(lines)
