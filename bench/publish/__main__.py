"""Write the tables of performance.md, and speed.svg, from the benchmark's JSON."""

import argparse
from pathlib import Path

from bench.harness.report import REPORT_DIRECTORY
from bench.harness.sample_set import ROOT
from bench.publish.chart import render_chart
from bench.publish.reports import read_reports
from bench.publish.tables import EMPTY_TABLE, TABLES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
    parser.add_argument("reports", nargs="*", type=Path, help="default: build/bench/*.json")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="the output directory")
    arguments = parser.parse_args()
    page = arguments.docs / "performance.md"
    try:
        reports = read_reports(arguments.reports or list(REPORT_DIRECTORY.glob("*.json")))
        text = page.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not reports:
        parser.error(f"{REPORT_DIRECTORY} has no reports: run the benchmark first")

    for name, render_table in TABLES.items():
        start, end = f"<!-- {name}:start -->\n", f"<!-- {name}:end -->"
        before, _, remainder = text.partition(start)
        _, end_marker, after = remainder.partition(end)
        if not end_marker:
            print(f"Skipping table {name!r}: {page.name} lacks its start or end marker")
        elif (table := render_table(reports)) == EMPTY_TABLE:
            print(f"Keeping table {name!r}: the reports have none of its rows")
        else:
            text = f"{before}{start}\n{table}\n\n{end}{after}"
    page.write_text(text, encoding="utf-8")
    (arguments.docs / "speed.svg").write_text(render_chart(reports), encoding="utf-8")
    print(f"Wrote {page} and speed.svg")


if __name__ == "__main__":
    main()
