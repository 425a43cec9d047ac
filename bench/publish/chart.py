"""Renders the headline rows as an SVG bar chart. Bars start at 1x; lower ratios extend left."""

import math
from collections.abc import Iterator
from html import escape

from bench.harness.formatting import format_ratio
from bench.publish.reports import Json, collect_series, get_python_label

HEADLINES = {
    "ping_pong": "Ping-pong, coroutines",
    "skynet": "Spawn and await (Skynet)",
    "post_to_handler": "Post to a handler",
    "choice": "Choice over four ports",
    "join": "Join of two ports",
    "timer": "Arm and cancel a timer",
    "thread_ping_pong": "Ping-pong, threads",
    "thread_to_asyncio": "Thread to asyncio",
    "executor_submit": "Executor, submit many",
    "executor_round_trip": "Executor, one at a time",
    "queue_put_get": "Queue, put and get",
    "queue_stream": "Queue, between threads",
}
# Mid-tones on a transparent background are legible on light and dark pages.
TEXT_COLOR = "#778390"
BAR_COLORS = ("#3b82f6", "#e08a1e", "#14a38b", "#a068e0", "#d9537a", "#8a9a2b")
WIDTH, LEFT, RIGHT, TOP, BOTTOM = 760, 190, 50, 64, 30
BAR_HEIGHT, ROW_GAP = 12, 12
TICKS = [step * 10.0**power for power in range(-3, 5) for step in (1, 2, 5)]
# The axis extends below the lowest ratio by this factor, to fit that bar's label.
LOSS_MARGIN = 1.4


def _render_text(x: float, y: float, text: str, size: int, anchor: str = "start") -> str:
    attributes = f'x="{x:.1f}" y="{y:.1f}" font-size="{size}" text-anchor="{anchor}"'
    return f"<text {attributes}>{escape(text)}</text>"


def _render_rectangle(
    x: float, y: float, width: float, height: float, color: str, opacity: float = 1
) -> str:
    attributes = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {attributes} fill="{color}" opacity="{opacity}"/>'


def _render_legend(reports: list[Json]) -> Iterator[str]:
    for index, report in enumerate(reports):
        x = LEFT + 95 * index
        yield _render_rectangle(x, 34, 10, 10, BAR_COLORS[index % len(BAR_COLORS)])
        yield _render_text(x + 15, 43.5, f"Python {get_python_label(report)}", 12)


def render_chart(reports: list[Json]) -> str:
    series_by_name = collect_series(reports, "main")
    bars = {
        title: [
            row["ratio"] if row else None for row in series_by_name.get(name, [None] * len(reports))
        ]
        for name, title in HEADLINES.items()
    }
    ratios = [ratio for group in bars.values() for ratio in group if ratio]
    min_ratio, max_ratio = min([1, *ratios]), max([2, *ratios])
    min_ratio = min_ratio / LOSS_MARGIN if min_ratio < 1 else 1
    row_height = BAR_HEIGHT * len(reports) + ROW_GAP
    bottom = TOP + row_height * len(bars)

    def compute_x(ratio: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * math.log(ratio / min_ratio, max_ratio / min_ratio)

    heading = "Times as fast as the fastest Python peer (log scale)"
    parts = [
        f"<title>{heading}</title>",
        _render_text(LEFT, 20, heading, 15),
        *_render_legend(reports),
    ]
    for tick in (tick for tick in TICKS if min_ratio <= tick <= max_ratio):
        parts.append(
            _render_rectangle(
                compute_x(tick) - 0.5, TOP - 6, 1, bottom - TOP, TEXT_COLOR, 1 if tick == 1 else 0.2
            )
        )
        parts.append(_render_text(compute_x(tick), bottom + 10, f"{tick:g}x", 12, "middle"))
    for row_index, (title, group) in enumerate(bars.items()):
        top = TOP + row_index * row_height
        parts.append(
            _render_text(LEFT - 12, top + (row_height - ROW_GAP) / 2 + 4, title, 13, "end")
        )
        for index, ratio in enumerate(group):
            y = top + index * BAR_HEIGHT
            if ratio is None:
                parts.append(_render_text(compute_x(1) + 4, y + 9, "no figure", 11))
                continue
            start, end = sorted((compute_x(1), compute_x(ratio)))
            parts.append(
                _render_rectangle(
                    start, y, end - start, BAR_HEIGHT - 2, BAR_COLORS[index % len(BAR_COLORS)]
                )
            )
            x, anchor = (end + 4, "start") if ratio >= 1 else (start - 4, "end")
            parts.append(_render_text(x, y + 9, format_ratio(ratio), 11, anchor))
    size = f'width="{WIDTH}" height="{bottom + BOTTOM}" viewBox="0 0 {WIDTH} {bottom + BOTTOM}"'
    style = f'fill="{TEXT_COLOR}" font-family="Helvetica, Arial, sans-serif"'
    start_tag = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>'
    return "\n".join([start_tag, *parts, "</svg>\n"])
