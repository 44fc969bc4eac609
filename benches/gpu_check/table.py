"""The table that gpu-check prints."""

from typing import NamedTuple


class Row(NamedTuple):
    check: str
    status: str
    measured: str = ""
    transformers: str = ""
    target: str = ""
    note: str = ""


def render(rows: list[Row]) -> str:
    lines = [Row(*(field.capitalize() for field in Row._fields)), *rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
