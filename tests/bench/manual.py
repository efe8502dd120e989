"""Puts a run's figures into the manual, in place of earlier ones for the same work."""

import re
from pathlib import Path
from typing import Sequence

from penstock_bench import chart
from penstock_bench.results import Figure, Results

START, END = "<!-- scripts/bench --docs writes from here -->\n", "<!-- to here -->"


def _read(block: str) -> list[Results]:
    """The inverse of as_markdown(), for several runs. A spread's ends stand for its samples."""
    runs: list[Results] = []
    for line in block.splitlines():
        if heading := re.fullmatch(r"(.*)\. Rounds: (\d+)\.", line):
            runs.append(Results(int(heading[2]), 0, heading[1]))
        elif line.startswith("- "):
            runs[-1].notes.append(line[2:])
        elif line.startswith("|") and not re.match(r"\| (Work +\||---)", line):
            work, subject, median, spread, unit = (cell.strip() for cell in line.split("|")[1:-1])
            samples = [float(text.replace(",", "")) for text in (median, *spread.split(" to "))
                       if text]
            figures = runs[-1].figures
            figures.append(Figure(work or figures[-1].work, subject, unit, samples))
    return runs


def _replace(runs: list[Results], new: Results) -> list[Results]:
    """Figures stay under the heading of the machine that gave them."""
    works = {figure.work for figure in new.figures}
    for run in runs:
        run.figures = [figure for figure in run.figures if figure.work not in works]
        # A note lasts as long as a work that it starts by naming.
        run.notes = [note for note in run.notes if any(
            figure.work.startswith(note.split(":")[0]) for figure in run.figures)]
    alike = next((run for run in runs if (run.machine, run.rounds) == (new.machine, new.rounds)),
                 None)
    if alike:
        alike.figures += new.figures
        alike.notes += new.notes
    return [run for run in (runs if alike else [new, *runs]) if run.figures]


def write(page: Path, new: Results, charted: Sequence[str]) -> None:
    """The chart, which lies beside the page, is drawn again if the run has one of its works."""
    before, rest = page.read_text().split(START)
    block, after = rest.split(END)
    runs = _replace(_read(block), new)
    page.write_text(before + START + "\n".join(run.as_markdown(with_targets=False) for run in runs)
                    + END + after)
    if any(figure.work in charted for figure in new.figures):
        shown = [figure for run in runs if run.machine == new.machine for figure in run.figures]
        page.with_suffix(".svg").write_text(
            chart.draw(Results(new.rounds, new.seconds, new.machine, shown), charted))
