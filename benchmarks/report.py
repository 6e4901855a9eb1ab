"""Turns saved results into the tables and plots of docs/performance.md."""

import json
import re
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean

from benchmarks import plots
from benchmarks.bench import OURS
from benchmarks.suites import SUITES

DOCS = Path(__file__).parent.parent / "docs"
PAGE = "performance.md"

Jobs = dict[str, dict[str, dict]]  # job name -> contender's label -> row


def write(results: Path, folder: Path) -> None:
    """Print each suite's table, and put it between ``<!-- NAME -->`` and ``<!-- /NAME -->`` in the page."""
    page, suites = (DOCS / PAGE).read_text(), {}
    for name in SUITES:
        if not (results / f"{name}.json").exists():
            continue
        saved = json.loads((results / f"{name}.json").read_text())
        jobs = suites[name] = {}
        for row in saved["rows"]:
            jobs.setdefault(row["job"], {})[row["label"]] = row
        text = {"grid": _grid, "planner": _planner, "paper": _paper}.get(name, _general)(jobs)
        print(f"## {name}\n\n{text}\n")
        page = _insert(_insert(page, name, text), "machine", _machine(saved["machine"]))
    (folder / PAGE).write_text(page)
    if "paper" in suites:
        plots.error_against_time(_curves(suites["paper"]), folder / "error-against-time.png")
    if "grid" in suites:
        plots.grid(_comparisons(suites["grid"]), folder / "grid.png")


def _insert(page: str, name: str, text: str) -> str:
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    return re.sub(f"{opening}.*?{closing}", lambda _: f"{opening}\n{text}\n{closing}", page, flags=re.DOTALL)


def _machine(machine: dict) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
    return "{processor}, {cores} cores, {memory_gib} GiB; {blas}.\n".format(**machine) + f"{versions}."


def _general(jobs: Jobs) -> str:
    lines = []
    for job, rows in jobs.items():
        base = rows.get(OURS, {})
        for i, row in enumerate(sorted(rows.values(), key=lambda row: row is not base)):
            timing = [row["label"], _cell(row, "seconds"), _ratio(row, base)]
            lines.append(["" if i else job, *timing, *_costs(row), _notes(row)])
    header = ["job", "contender", "seconds", "time ÷ ours", "peak MiB (before)", "reads", "error", "notes"]
    return _table(header, lines)


def _comparisons(jobs: Jobs) -> dict[str, tuple[dict, dict, dict]]:
    """Return our row, the floor's and the peer's for each job."""
    return {
        job: (rows[OURS], rows.get("floor", {}), next((r for r in rows.values() if r["role"] == "peer"), {}))
        for job, rows in jobs.items()
    }


def _grid(jobs: Jobs) -> str:
    comparisons, lines = _comparisons(jobs), []
    for job, (ours, floor, peer) in comparisons.items():
        mine = [_cell(ours, "seconds"), *_costs(ours), _ratio(ours, floor)]
        theirs = [peer.get("label", ""), _cell(peer, "seconds"), *_costs(peer), _ratio(peer, ours)]
        notes = [f"{row['label']} {_faults(row)}" for row in (ours, peer) if _faults(row)]
        lines.append([job, *mine, *theirs, "; ".join(notes)])
    costs = ["seconds", "peak MiB (before)", "reads", "error"]
    return "\n\n".join(
        [
            _table(["job", *costs, "÷ floor", "best peer", *costs, "÷ ours", "notes"], lines),
            _summary("The peer's time over ours", [(peer, ours) for ours, _, peer in comparisons.values()]),
            _summary("Our time over the floor", [(ours, floor) for ours, floor, _ in comparisons.values()]),
        ]
    )


def _planner(jobs: Jobs) -> str:
    pairs = {job: (rows.get("planner", {}), rows.get("best by hand", {})) for job, rows in jobs.items()}
    lines = [
        [job, _cell(planned, "seconds"), _cell(hand, "seconds"), _ratio(planned, hand), _notes(hand)]
        for job, (planned, hand) in pairs.items()
    ]
    table = _table(["job", "planner, seconds", "by hand, seconds", "ratio", "best setting by hand"], lines)
    return f"{table}\n\n" + _summary("The planner's time over the best by hand", list(pairs.values()))


def _curves(jobs: Jobs) -> dict[str, dict[str, list[dict]]]:
    return {
        job: {curve: list(points) for curve, points in groupby(rows.values(), lambda row: row["curve"])}
        for job, rows in jobs.items()
        if all("curve" in row for row in rows.values())
    }


def _paper(jobs: Jobs) -> str:
    means = [
        [row["label"], _cell(row, "error", ".3f"), _cell(row, "published", ".3f"), _cell(row, "seconds")]
        for rows in jobs.values()
        for row in rows.values()
        if "published" in row
    ]
    crossings = []
    for job, curves in _curves(jobs).items():
        powered, classical = (
            next((point for point in points if point["error"] <= plots.TARGET_ERROR), {"label": "never"})
            for points in curves.values()
        )
        cells = [cell for point in (powered, classical) for cell in (point["label"], _cell(point, "seconds"))]
        crossings.append([job, *cells, _ratio(classical, powered)])
    header = ["matrix", f"first to reach {plots.TARGET_ERROR}", "seconds", "against", "seconds", "ratio"]
    return (
        _table(["method", "mean error", "published", "seconds"], means) + "\n\n" + _table(header, crossings)
    )


def _table(header: list[str], lines: list[list[str]]) -> str:
    """Lay out a Markdown table, without the columns that are empty."""
    columns = [
        column for column in zip(header, ["---"] * len(header), *lines, strict=True) if any(column[2:])
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def _cell(row: dict, key: str, form: str = ".3g") -> str:
    return format(row[key], form) if key in row else ""


def _ratio(row: dict, base: dict) -> str:
    return f"{row['seconds'] / base['seconds']:.2f}" if "seconds" in row and "seconds" in base else ""


def _costs(row: dict) -> list[str]:
    memory = f"{row['peak_mib']:.0f} ({row['before_mib']:.0f})" if "peak_mib" in row else ""
    return [memory, _cell(row, "reads"), _cell(row, "error", ".1e")]


def _faults(row: dict) -> str:
    if "failed" in row:
        return f"**failed**: {row['failed']}"
    return f"**over the {' and '.join(row['missed'])} allowed**" if "missed" in row else ""


def _notes(row: dict) -> str:
    settings = (
        row.get("settings", {}) if row.get("role") == "peer" or row.get("label") == "best by hand" else {}
    )
    listed = ", ".join(f"{name}={value}" for name, value in settings.items())
    return "; ".join(filter(None, [_faults(row), listed or row.get("method"), row.get("note")]))


def _summary(subject: str, pairs: list[tuple[dict, dict]]) -> str:
    ratios = [row["seconds"] / base["seconds"] for row, base in pairs if _ratio(row, base)]
    if not ratios:
        return ""
    return (
        f"{subject}: {geometric_mean(ratios):.2f} as a geometric mean of {len(ratios)} rows, "
        f"from {min(ratios):.2f} to {max(ratios):.2f}."
    )
