"""Renders the measured rows as a table for the terminal."""

import textwrap
from collections.abc import Iterator
from itertools import groupby, product
from statistics import geometric_mean

from bench.harness.formatting import format_measurement
from bench.harness.groups import SAVINA_MEAN_TARGET
from bench.harness.report import INTERPRETER
from bench.harness.row import Row
from bench.harness.sample_set import SampleSet
from bench.wide.cases import WIDTHS, WORKERS

HEADINGS = (
    f"Python {INTERPRETER}",
    "ccrcore",
    "fastest peer",
    "",
    "ratio",
    "target",
    "",
    "like for like",
    "reference",
)
ALIGNMENTS = "<><>>><>>"
# Replaces the spaces in one peer's entry, so that wrapping does not split the entry.
SPACE_PLACEHOLDER = "\0"


def render_table(rows: list[Row]) -> Iterator[str]:
    """Return the lines of the table for `rows`, which belong to one group."""
    renderers = {"wide": _render_wide, "growth": _render_growth}
    return renderers.get(rows[0].group, _render_rows)(rows)


def _render_growth(rows: list[Row]) -> Iterator[str]:
    grid: list[tuple[str, ...]] = [(HEADINGS[0], "", "at N", "at 10 N", "growth", "")]
    for row in sorted(rows, key=lambda row: row.ratio or 0):
        baseline, growth = row.peers[0], f"{1 / row.ratio:.1f}x" if row.ratio else ""
        measurements = format_measurement(baseline.median), format_measurement(row.subject.median)
        grid.append((row.title, baseline.label, *measurements, growth, row.verdict))
    yield from _align_columns(grid, "<<>>><")
    yield "CPU ns per unit. Growth is 1x if linear, and tends to 10x if quadratic. Worst first."


def _render_rows(rows: list[Row]) -> Iterator[str]:
    heading, separator, *lines = _align_columns([HEADINGS, *map(_format_cells, rows)], ALIGNMENTS)
    yield from (heading, separator)
    for row, line in zip(rows, lines, strict=True):
        yield line
        others = ", ".join(
            entry.replace(" ", SPACE_PLACEHOLDER) for entry in _format_other_peers(row)
        )
        for text in textwrap.wrap(others, len(separator) - 4, break_on_hyphens=False):
            yield "    " + text.replace(SPACE_PLACEHOLDER, " ")
    yield separator
    yield "Medians. A ratio is the peer's median over ccrcore's. Other peers are under each row."
    if rows[0].group == "savina":
        ratios = [row.ratio for row in rows if row.ratio]
        mean = f"{geometric_mean(ratios):.2f}x" if len(ratios) == len(rows) else "incomplete"
        yield f"Geometric mean of {len(rows)} ratios: {mean}, target {SAVINA_MEAN_TARGET}x"


def _render_wide(rows: list[Row]) -> Iterator[str]:
    """Yield one line per case, sorted by the lowest ratio among the case's rows."""
    cases = [list(case) for _, case in groupby(rows, key=lambda row: row.title)]
    cases.sort(key=lambda case: min(row.ratio or 0 for row in case))
    columns = [f"{width}, {workers}" for width, workers in product(WIDTHS, WORKERS)]
    grid = [(HEADINGS[0], "peer", *columns)]
    grid += [
        (case[0].title, case[0].peers[0].label, *map(_format_wide_cell, case)) for case in cases
    ]
    yield from _align_columns(grid, "<<" + ">" * len(columns))
    yield "ccrcore's ns per operation and the peer's ratio to it, by round width. Worst first."


def _format_wide_cell(row: Row) -> str:
    return row.subject.failure or f"{format_measurement(row.subject.median)} {row.ratio:6.2f}x"


def _align_columns(grid: list[tuple[str, ...]], alignments: str) -> list[str]:
    """Return the lines of `grid` in aligned columns, with a separator after the first."""
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    layout = "  ".join(map("{{:{}{}}}".format, alignments, widths, strict=True))
    heading, *lines = (layout.format(*cells) for cells in grid)
    return [line.rstrip() for line in (heading, "-" * len(heading), *lines)]


def _format_cells(row: Row) -> tuple[str, ...]:
    peer = row.fastest_peer
    return (
        row.title,
        row.subject.failure or f"{format_measurement(row.subject.median)} {row.unit}",
        peer.label if peer else "",
        f"{format_measurement(peer.median)} {row.unit}" if peer else "",
        "" if row.ratio is None else f"{row.ratio:.2f}x",
        f"{round(row.target, 2):g}x" if row.peers else f"< {row.target:g} {row.unit}",
        row.verdict,
        _format_extra_ratio(row, row.like_for_like_peer),
        _format_extra_ratio(row, row.go or row.lower_bound),
    )


def _format_extra_ratio(row: Row, other: SampleSet | None) -> str:
    if other is None:
        return ""
    ratio = row.compute_ratio(other)
    return (
        other.failure
        if ratio is None
        else f"{other.label} {format_measurement(other.median)} {ratio:.2f}x"
    )


def _format_other_peers(row: Row) -> Iterator[str]:
    for peer in row.ranked_peers[1:]:
        ratio = row.compute_ratio(peer)
        yield f"{peer.label} {format_measurement(peer.median)}" + (
            f" ({ratio:.1f}x)" if ratio else ""
        )
    # A missing library is listed once, not once per implementation.
    yield from dict.fromkeys(
        f"{peer.library if peer.failure == 'missing' else peer.label} {peer.failure}"
        for peer in row.peers
        if peer.failure
    )
