"""The report: one page that needs no other file, and the same facts as JSON."""

import json
from dataclasses import asdict, dataclass, field
from html import escape
from pathlib import Path
from typing import Iterable, Optional, Sequence

from . import chart
from .measure import PING_IDLE, PING_LOST, Row
from .results import Figure, Results, number

STYLE = """
body { font: 15px/1.45 sans-serif; color: #222; background: #fff; max-width: 66em;
       margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em } h3 { font-size: 1em; margin-bottom: .3em }
div { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .35em .6em; border-bottom: 1px solid #ddd }
td { overflow-wrap: anywhere } tbody th, .outcomes td:nth-child(2) { white-space: nowrap }
.figures td, .figures thead th + th { text-align: right } .figures td { white-space: nowrap }
small { display: block; color: #666; font-weight: normal }
pre { background: #f4f5f6; padding: .7em; margin: 0; white-space: pre-wrap;
      overflow-wrap: anywhere }
.stopped { background: #fdecea; padding: .7em }
"""

METHOD = """Traffic goes from the client to the server, by iperf3. Each figure is the median of its
rounds, with the lowest and the highest below it, and as a line on the bar. Higher is better for
rates, and lower for CPU and ping. CPU is the busy time of the whole machine for each gigabyte of
the one stream, iperf3's own included. The load under the ping is that of the many streams. iperf3
sends small packets one at a time, so the bare link's rate is about the most that it can show.
OpenVPN and Penstock use AES-256-GCM, and WireGuard its ChaCha20-Poly1305."""


@dataclass
class Report:
    started: str
    results: Results
    rows: list[Row]
    hosts: dict[str, dict[str, str]]
    plan: list[str]
    stopped: str = ""  # why the run did not reach its end
    left_behind: list[str] = field(default_factory=list)

    def write(self, page: Path, data: Path) -> None:
        facts = asdict(self)
        del facts["results"]
        data.write_text(json.dumps(facts | self.results.as_json(), indent=1) + "\n")
        page.write_text(_page(self), encoding="utf-8")


class Html(str):
    """Text that is markup already. Anything else is escaped."""


def _tag(name: str, *children: object, style: str = "") -> Html:
    inside = "".join(child if isinstance(child, Html) else escape(str(child)) for child in children)
    return Html(f"<{name}{f' class={style}' if style else ''}>{inside}</{name}>" +
                "\n" * (name not in ("small", "td", "th")))


def _table(heading: Sequence[object], rows: Iterable[Sequence[object]], style: str = "") -> Html:
    return _tag("div", _tag(
        "table", _tag("thead", _tag("tr", *(_tag("th", cell) for cell in heading))),
        _tag("tbody", *(_tag("tr", _tag("th", row[0]), *(_tag("td", cell) for cell in row[1:]))
                        for row in rows)), style=style))


def _with_small(text: str, small: str) -> Html:
    return Html(escape(text) + _tag("small", small))


def _cell(figure: Optional[Figure]) -> str:
    if not figure:
        return "–"
    low, high = number(min(figure.samples)), number(max(figure.samples))
    return _with_small(number(figure.median), f"{low}–{high}" if low != high else "")


def _figures(report: Report) -> list[Html]:
    results = report.results
    units = {figure.work: figure.unit for figure in results.figures}
    works = sorted(units, key=lambda work: ["Gbit/s", "kpps", "s/GB", "ms", "%"].index(units[work]))
    if not works:
        return [_tag("p", "Nothing was measured.")]
    charted = [work for work in works if work not in (PING_IDLE, PING_LOST)]
    return [_table(["", *(_with_small(work, units[work]) for work in works)],
                   ([subject, *(_cell(results.find(work, subject)) for work in works)]
                    for subject in dict.fromkeys(figure.subject for figure in results.figures)),
                   "figures"),
            _tag("div", Html(chart.draw(results, charted))), _tag("p", METHOD)]


def _page(report: Report) -> str:
    hosts, results = report.hosts, report.results
    facts = dict.fromkeys(name for host in hosts.values() for name in host if host[name])
    doctors = [part for row in report.rows for host, text in row.doctor.items()
               for part in (_tag("h3", f"{row.subject}, on {host}"), _tag("pre", text))]
    title = f"penstock-bench: {' and '.join(hosts)}"
    body = _tag(
        "body", _tag("h1", title),
        _tag("p", f"{report.started}. Rounds: {results.rounds}, of {results.seconds} s each."),
        *(_tag("p", text, style="stopped") for text in (report.stopped, *report.left_behind)
          if text),
        _tag("h2", "Figures"), *_figures(report),
        _tag("ul", *(_tag("li", note) for note in results.notes)),
        _tag("h2", "What each row did"),
        _table(["", "Outcome", "Evidence or reason"],
               ([row.subject, row.outcome, row.detail] for row in report.rows), "outcomes"),
        *([_tag("h2", "What doctor found, under one stream"), *doctors] if doctors else []),
        _tag("h2", "Hardware and software"),
        _table(["", *hosts], ([name, *(host.get(name) or "–" for host in hosts.values())]
                              for name in facts)),
        _tag("h2", "The plan"), _tag("pre", "\n".join(report.plan)))
    return ('<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width">\n'
            '<meta http-equiv="Content-Security-Policy" '
            '''content="default-src 'none'; style-src 'unsafe-inline'">\n'''
            f"{_tag('title', title)}{_tag('style', Html(STYLE))}</head>\n{body}</html>\n")
