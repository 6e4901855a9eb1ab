"""Turns saved results into the tables and plots of docs/performance.md."""

import re
from pathlib import Path
from statistics import geometric_mean

from benchmarks import plots, results, targets
from benchmarks.contenders.paper import TARGET_ERROR, first_on_target
from benchmarks.results import OURS, Jobs
from benchmarks.suites import SUITES

DOCS = Path(__file__).parent.parent / "docs"
PAGE = "performance.md"


def write(saved: Path, folder: Path) -> None:
    """Print each table, and put it between ``<!-- NAME -->`` and ``<!-- /NAME -->`` in the page."""
    files = {name: content for name in SUITES if (content := results.read(saved / f"{name}.json"))}
    suites = {name: content["jobs"] for name, content in files.items()}
    layouts = {"grid": _grid, "held-out": _grid, "planner": _planner, "paper": _paper}
    texts = {name: layouts.get(name, _general)(jobs) for name, jobs in suites.items()}
    texts["machine"] = "\n\n".join(sorted({_machine(content["machine"]) for content in files.values()}))
    texts["targets"] = _targets(suites)
    page = (DOCS / PAGE).read_text()
    for name, text in texts.items():
        print(f"## {name}\n\n{text}\n")
        page = _insert(page, name, text)
    (folder / PAGE).write_text(page)
    plots.headline(suites, folder / "headline.png")
    plots.error_against_time(_curves(suites.get("paper", {})), folder / "error-against-time.png")
    plots.grid(_comparisons(suites.get("grid", {})), folder / "grid.png")


def _insert(page: str, name: str, text: str) -> str:
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    return re.sub(f"{opening}.*?{closing}", lambda _: f"{opening}\n{text}\n{closing}", page, flags=re.DOTALL)


def _machine(machine: dict) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
    return "{processor}, {cores} cores, {memory_gib} GiB; {blas}.\n".format(**machine) + f"{versions}."


def _targets(suites: dict[str, Jobs]) -> str:
    lines = []
    for target, figure in targets.figures(suites):
        verdict = "not measured" if figure is None else "met" if target.is_met(figure) else "**missed**"
        shown = "" if figure is None else f"{figure:.3g}"
        lines.append([target.text, f"{target.relation} {target.limit:g}", shown, verdict])
    return _table(["figure", "target", "measured", "verdict"], lines)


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


def _curves(jobs: Jobs) -> Jobs:
    return {job: rows for job, rows in jobs.items() if any("curve" in row for row in rows.values())}


def _paper(jobs: Jobs) -> str:
    means = [
        [row["label"], _cell(row, "error", ".3f"), _cell(row, "published", ".3f"), _cell(row, "seconds")]
        for rows in jobs.values()
        for row in rows.values()
        if "published" in row
    ]
    crossings = []
    for job, rows in _curves(jobs).items():
        powered, classical = first_on_target(rows)
        cells = [cell for point in (powered, classical) for cell in (point["label"], _cell(point, "seconds"))]
        crossings.append([job, *cells, _ratio(classical, powered)])
    header = ["matrix", f"first to reach {TARGET_ERROR}", "seconds", "against", "seconds", "ratio"]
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
