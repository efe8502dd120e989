"""What `scripts/bench --docs` does to the page of figures."""

import shutil
from pathlib import Path

from bench import manual
from penstock_bench.results import Figure, Results

PAGE = Path(__file__).resolve().parents[3] / "docs" / "performance.md"


def run(machine, notes=(), **works):
    figures = [Figure(work, subject, "ms", samples) for work, samples in works.items()
               for subject in ("OpenVPN", "Penstock")]
    return Results(3, 2, machine, figures, notes=list(notes))


def test_a_run_replaces_only_its_own_works(tmp_path):
    page, chart = tmp_path / "page.md", tmp_path / "page.svg"
    page.write_text(f"Above\n{manual.START}{manual.END}\nBelow\n")
    manual.write(page, run("Old", ["ping: late", "flood: lost"], ping=[1, 2, 9], flood=[32405]), [])
    manual.write(page, run("New", ping=[0.5]), ["stream"])
    assert not chart.exists()
    manual.write(page, run("New", stream=[3, 4, 5]), ["stream"])
    assert page.read_text() == "".join([
        "Above\n", manual.START, run("New", ping=[0.5], stream=[3, 4, 5]).as_markdown(), "\n",
        run("Old", ["flood: lost"], flood=[32405]).as_markdown(), manual.END, "\nBelow\n"])
    assert "stream (ms)" in chart.read_text()

    manual.write(page, run("New", flood=[7]), [])
    assert "Old" not in page.read_text() and "lost" not in page.read_text()


def test_the_manuals_own_figures_are_read_back_as_they_stand(tmp_path):
    def figures(page):
        return [line for line in page.read_text().splitlines() if line.startswith("|")]

    page = Path(shutil.copy(PAGE, tmp_path))
    manual.write(page, run("Elsewhere"), [])
    assert figures(page) == figures(PAGE)
