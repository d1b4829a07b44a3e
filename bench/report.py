"""Rows as JSON and as a table."""

import json
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from bench.cases import ENGINE, Row


def write_rows(rows: Iterable[Row], path: Path) -> None:
    def line(row: Row) -> str:
        fields = asdict(row)
        if row.error is not None and not math.isfinite(row.error):  # JSON has no infinity.
            fields["error"] = None
        return "  " + json.dumps(fields)

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("[\n" + ",\n".join(map(line, rows)) + "\n]\n")


def read_rows(path: Path) -> list[Row]:
    return [Row(**fields) for fields in json.loads(path.read_text())]


def speed_up(ours: Row | None, peer: Row | None) -> float | None:
    """The peer's time over ours. A wrong answer has no speed."""
    if ours and peer and ours is not peer and ours.ms and peer.ms and ours.correct and peer.correct:
        return peer.ms / ours.ms
    return None


def cell(row: Row | None, ours: Row | None) -> str:
    if row is None:
        return ""
    if row.ms is None:
        return "failed"
    if not row.correct:
        return f"{row.ms:.3f} (WRONG)"
    ratio = speed_up(ours, row)
    return f"{row.ms:.3f}" + (f" ({ratio:.2f}x)" if ratio else "")


def details(ours: Row | None) -> list[str]:
    if ours is None or ours.error is None:
        return ["", ""]
    return [f"{ours.error:.1e} / {ours.bound:.1e}", f"{ours.build_s:.1f}"]


def table(rows: Sequence[Row]) -> str:
    """Markdown: milliseconds, our speed-up over each peer, and its geometric mean for each suite."""
    engines = sorted(dict.fromkeys(row.engine for row in rows), key=lambda engine: engine != ENGINE)
    found = {(row.case, row.engine): row for row in rows}
    suites = {row.suite: list(dict.fromkeys(r.case for r in rows if r.suite == row.suite)) for row in rows}

    def mean(cases: Sequence[str], engine: str) -> str:
        pairs = ((found.get((case, ENGINE)), found.get((case, engine))) for case in cases)
        ratios = [ratio for pair in pairs if (ratio := speed_up(*pair))]
        partial = f" of {len(ratios)}" if len(ratios) < len(cases) else ""
        return f"{statistics.geometric_mean(ratios):.2f}x{partial}" if ratios else ""

    lines = [["case", *engines, "error / bound", "build s"]]
    for suite, cases in suites.items():
        for case in cases:
            ours = found.get((case, ENGINE))
            lines.append([case, *(cell(found.get((case, engine)), ours) for engine in engines), *details(ours)])
        lines.append([f"geometric mean, {suite}", *(mean(cases, engine) for engine in engines), "", ""])
    if len(suites) > 1:
        everything = [case for cases in suites.values() for case in cases]
        lines.append(["geometric mean, all", *(mean(everything, engine) for engine in engines), "", ""])

    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
