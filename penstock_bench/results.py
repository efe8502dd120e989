"""What a run measured, how that stands against the targets, and its printed forms."""

import statistics
from dataclasses import asdict, dataclass, field
from typing import Any, Callable, Mapping, Optional, Sequence


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


@dataclass
class Figure:
    work: str
    subject: str
    unit: str
    samples: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass
class Target:
    name: str
    value: float
    goal: float
    at_most: bool

    @property
    def met(self) -> bool:
        return self.value <= self.goal if self.at_most else self.value >= self.goal


@dataclass
class Results:
    """What a run has found so far."""
    rounds: int
    seconds: int
    machine: str = ""
    figures: list[Figure] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def find(self, work: str, subject: str) -> Optional[Figure]:
        return next((figure for figure in self.figures
                     if (figure.work, figure.subject) == (work, subject)), None)

    def add(self, work: str, subject: str, unit: str, value: float) -> None:
        figure = self.find(work, subject)
        if not figure:
            figure = Figure(work, subject, unit)
            self.figures.append(figure)
        figure.samples.append(value)
        print(f"  {work}; {subject}: {number(value)} {unit}", flush=True)

    def in_turn(self, work: str, unit: str, subjects: Mapping[str, Callable[[], float]],
                repeat: int = 1) -> None:
        """Each round measures every subject once, so that a noisy minute touches them all."""
        for _ in range(self.rounds * repeat):
            for subject, measure in subjects.items():
                self.add(work, subject, unit, measure())

    def median(self, work: str, subject: str) -> float:
        figure = self.find(work, subject)
        assert figure, f"{work}; {subject} was not measured"
        return figure.median

    def target(self, work: str, subject: str, goal: float, *, over: str = "",
               at_most: bool = False) -> None:
        """Holds a figure, or its ratio to the subject `over`, against a goal."""
        figure, other = self.find(work, subject), self.find(work, over)
        if figure and not over:
            self.targets.append(Target(f"{work}: {subject}, in {figure.unit}", figure.median, goal,
                                       at_most))
        elif figure and other and other.median > 0:
            self.targets.append(Target(f"{work}: {subject} / {over}",
                                       figure.median / other.median, goal, at_most))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            print(f"  {text}", flush=True)

    def as_json(self) -> dict[str, Any]:
        return {"machine": self.machine, "rounds": self.rounds, "seconds": self.seconds,
                "figures": [asdict(figure) | {"median": figure.median} for figure in self.figures],
                "targets": [asdict(target) | {"met": target.met} for target in self.targets],
                "notes": self.notes}

    def as_markdown(self, with_targets: bool = True) -> str:
        """It is aligned, so that it also reads well in a terminal."""
        works = list(dict.fromkeys(figure.work for figure in self.figures))
        figures = [[work if index == 0 else "", figure.subject, number(figure.median),
                    f"{number(min(figure.samples))} to {number(max(figure.samples))}"
                    if len(figure.samples) > 1 else "", figure.unit]
                   for work in works
                   for index, figure in enumerate(f for f in self.figures if f.work == work)]
        targets = [[target.name, number(target.value),
                    f"{'at most' if target.at_most else 'at least'} {number(target.goal)}",
                    "met" if target.met else "MISSED"] for target in self.targets if with_targets]
        parts = [f"{self.machine}. Rounds: {self.rounds}.",
                 _table(["Work", "Subject", "Median", "Spread", "Unit"], figures),
                 _table(["Target", "Result", "Goal", ""], targets),
                 "\n".join(f"- {note}" for note in self.notes)]
        return "\n\n".join(part for part in parts if part) + "\n"


def _table(heading: list[str], rows: Sequence[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(heading, *rows)] if rows else []
    lines = [heading, ["-" * width for width in widths], *rows] if rows else []
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
