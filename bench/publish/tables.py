"""Renders the reports as Markdown tables, with a group of columns for each interpreter."""

from collections.abc import Callable, Iterable
from functools import partial
from statistics import geometric_mean, median

from bench.harness.formatting import format_measurement, format_ratio
from bench.harness.groups import SAVINA_MEAN_TARGET
from bench.publish.reports import Json, RowSeries, collect_series, get_python_label, get_title

NOT_MEASURED = "n/a"
EMPTY_TABLE = "Not measured."


def _render_table(
    reports: list[Json], first_heading: str, columns: list[str], rows: list[list[str]]
) -> str:
    if not rows:
        return EMPTY_TABLE
    headings = [
        first_heading,
        *(f"{get_python_label(report)} {column}" for report in reports for column in columns),
    ]
    separator = ["---", *["---:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, separator, *rows))


def _format_series(
    all_series: Iterable[RowSeries], columns: dict[str, Callable[[Json], str]]
) -> list[list[str]]:
    return [
        [get_title(series)]
        + [
            format_cell(row) if row else NOT_MEASURED
            for row in series
            for format_cell in columns.values()
        ]
        for series in all_series
    ]


def _format_subject(row: Json) -> str:
    subject = row["ccrcore"]
    return str(subject.get("failure") or f"{format_measurement(subject['median'])} {row['unit']}")


def _format_peer(row: Json, key: str = "fastest_peer") -> str:
    name = row[key]
    return f"{name} {format_measurement(row['peers'][name]['median'])}" if name else ""


def _highlight_ratio(ratio: float) -> str:
    return f"**{format_ratio(ratio)}**" if ratio < 1 else format_ratio(ratio)


def _format_ratio_with_target(ratio: float, target: float) -> str:
    verdict = "met" if ratio >= target else "**missed**"
    return f"{_highlight_ratio(ratio)} ({verdict} {round(target, 2):g}x)"


def _format_verdict(row: Json) -> str:
    if row["ratio"] is not None:
        return _format_ratio_with_target(row["ratio"], row["target"])
    verdict = "met" if row["verdict"] == "met" else f"**{row['verdict']}**"
    return f"{verdict} < {row['limit']:g} {row['unit']}" if "limit" in row else verdict


def _format_like_for_like(row: Json) -> str:
    ratio = row["like_for_like_ratio"]
    return f"{_highlight_ratio(ratio)} ({_format_peer(row, 'like_for_like_peer')})" if ratio else ""


def _format_go(row: Json) -> str:
    ratio = row["go_ratio"]
    return f"{_highlight_ratio(ratio)} ({format_measurement(row['go']['median'])})" if ratio else ""


def _format_lower_bound(row: Json) -> str:
    if not row.get("ratio_at_floor"):
        return ""
    lower_bound = format_measurement(row["floor"]["median"])
    return f"{lower_bound} (at most {format_ratio(row['ratio_at_floor'])})"


COLUMNS: dict[str, Callable[[Json], str]] = {
    "ccrcore": _format_subject,
    "peer": _format_peer,
    "ratio": _format_verdict,
}


def _render_comparisons(reports: list[Json], group: str) -> str:
    all_series = collect_series(reports, group).values()
    return _render_table(reports, "Workload", list(COLUMNS), _format_series(all_series, COLUMNS))


def _render_programs(reports: list[Json]) -> str:
    """Render one line for each program, with its ratio on one core in a column."""
    all_series = collect_series(reports, "programs")
    columns = [*COLUMNS, "on one core"]
    rows = []
    for name, series in all_series.items():
        if name.endswith("-pinned"):
            continue
        cells = [get_title(series)]
        pinned_series = all_series.get(f"{name}-pinned", [None] * len(series))
        for row, pinned_row in zip(series, pinned_series, strict=True):
            cells += [format_cell(row) if row else NOT_MEASURED for format_cell in COLUMNS.values()]
            ratio = pinned_row["ratio"] if pinned_row else None
            cells.append(_highlight_ratio(ratio) if ratio else NOT_MEASURED)
        rows.append(cells)
    return _render_table(reports, "Program", columns, rows)


def _render_savina(reports: list[Json]) -> str:
    all_series = collect_series(reports, "savina").values()
    rows = _format_series(all_series, COLUMNS)
    means = [f"Geometric mean of these {len(all_series)}"]
    for column in zip(*all_series, strict=True):
        ratios = [row["ratio"] for row in column if row and row["ratio"]]
        is_complete = len(ratios) == len(column)
        mean = (
            _format_ratio_with_target(geometric_mean(ratios), SAVINA_MEAN_TARGET)
            if is_complete
            else NOT_MEASURED
        )
        means += ["", "", mean]
    return _render_table(reports, "Workload", list(COLUMNS), rows and [*rows, means])


def _render_extra_ratio(reports: list[Json], name: str, format_cell: Callable[[Json], str]) -> str:
    """Render the rows for which `format_cell` returns text."""
    all_series = [
        *collect_series(reports, "main").values(),
        *collect_series(reports, "savina").values(),
    ]
    all_series = [
        series for series in all_series if any(row and format_cell(row) for row in series)
    ]
    columns = {"ccrcore": _format_subject, name: format_cell}
    return _render_table(reports, "Workload", list(columns), _format_series(all_series, columns))


def _render_scaling(reports: list[Json]) -> str:
    columns: dict[str, Callable[[Json], str]] = {
        "ccrcore": _format_subject,
        "ratio": _format_verdict,
    }
    rows = _format_series(collect_series(reports, "holds").values(), columns)
    return _render_table(reports, "Condition", list(columns), rows)


def _render_wide(reports: list[Json]) -> str:
    """Render each feature's median and worst ratio over its wait modes, widths and workers."""
    features: dict[str, list[RowSeries]] = {}
    for series in collect_series(reports, "wide").values():
        features.setdefault(get_title(series).split(", ")[0], []).append(series)
    rows = [
        [
            feature,
            *(
                cell
                for column in zip(*all_series, strict=True)
                for cell in _format_median_and_worst(column)
            ),
        ]
        for feature, all_series in features.items()
    ]
    return _render_table(reports, "Feature", ["median", "worst"], rows)


def _format_median_and_worst(column: Iterable[Json | None]) -> tuple[str, str]:
    rows = [row for row in column if row]
    if not rows:
        return NOT_MEASURED, NOT_MEASURED
    worst = min(rows, key=lambda row: row["ratio"] or 0)
    wait_mode = worst["title"].split(", ")[1]
    if worst["ratio"] is None:
        return NOT_MEASURED, f"**failed** ({wait_mode})"
    median_ratio = median(row["ratio"] for row in rows)
    return _highlight_ratio(median_ratio), f"{_highlight_ratio(worst['ratio'])} ({wait_mode})"


def _render_growth(reports: list[Json]) -> str:
    """Render each operation's unit cost at 10 N and its growth from N, for the worst waiter."""
    operations: dict[str, list[RowSeries]] = {}
    for series in collect_series(reports, "growth").values():
        operations.setdefault(get_title(series).partition(": ")[0], []).append(series)
    rows = [
        [
            title,
            *(cell for column in zip(*all_series, strict=True) for cell in _format_growth(column)),
        ]
        for title, all_series in sorted(operations.items())
    ]
    return _render_table(reports, "Operation", ["at 10 N", "growth"], rows)


def _format_growth(column: Iterable[Json | None]) -> tuple[str, str]:
    worst = min(filter(None, column), key=lambda row: row["ratio"] or 0, default=None)
    if worst is None:
        return NOT_MEASURED, NOT_MEASURED
    if worst["ratio"] is None:
        return _format_subject(worst), "**failed**"
    growth = f"{1 / worst['ratio']:.1f}x"
    if worst["verdict"] != "met":
        growth = f"**{growth}**"
    kind = worst["title"].partition(": ")[2]
    return _format_subject(worst), f"{growth} ({kind})" if kind else growth


def _render_machines(reports: list[Json]) -> str:
    lines = []
    for report in reports:
        days = sorted({row["date"][:10] for row in report["rows"]})
        versions = ", ".join(map(" ".join, sorted(report["versions"].items())))
        lines.append(
            f"- Python {report['python']} on {report['platform']}, {report['cpus']} CPUs, "
            f"{' to '.join(dict.fromkeys((days[0], days[-1])))}: {versions}"
        )
    return "\n".join(lines)


# Keyed by the name in the table's markers in performance.md.
TABLES: dict[str, Callable[[list[Json]], str]] = {
    "main": partial(_render_comparisons, group="main"),
    "programs": _render_programs,
    "like-for-like": partial(
        _render_extra_ratio, name="like for like", format_cell=_format_like_for_like
    ),
    "go": partial(_render_extra_ratio, name="against Go", format_cell=_format_go),
    "savina": _render_savina,
    "floor": partial(_render_extra_ratio, name="floor", format_cell=_format_lower_bound),
    "broker": partial(_render_comparisons, group="broker"),
    "processes": partial(_render_comparisons, group="processes"),
    "wide": _render_wide,
    "holds": _render_scaling,
    "growth": _render_growth,
    "machines": _render_machines,
}
