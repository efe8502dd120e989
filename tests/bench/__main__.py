"""Measures Penstock and its peers in turn, in network namespaces on this machine."""

import argparse
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable

from harness import PENSTOCK, STOCK, Lab
from penstock_bench import chart
from penstock_bench.options import between
from penstock_bench.survey import describe_cpu

from . import (before, crowds, delays, flows, maintenance, manual, packets, pipeline, pktgen,
               streams)
from .results import Bench

ROWS: dict[str, Callable[[Bench, Lab], None]] = {
    row.__name__.replace("_", "-"): row for row in (
        streams.tun, streams.tap, streams.queues, packets.bypass, pipeline.pipeline,
        pipeline.sharing, pipeline.sharing_cost, streams.wire, packets.small,
        streams.cpu, delays.fairness, delays.slow_tcp,
        streams.latency, streams.idle, streams.formats, streams.long_link, streams.shaper,
        flows.flows, flows.flows_stream, flows.flows_million,
        crowds.scale, crowds.flood, maintenance.maintenance,
        pktgen.pktgen, before.before_stream, before.before_core,
        before.before_idle)}
CHARTED = [streams.TUN_STREAM, packets.bypass_work("encrypt", "64"),
           packets.bypass_work("encrypt", "1420")]
PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"


def executable(text: str) -> str:
    path = shutil.which(text)
    if not path:
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return os.path.abspath(path)


def parse() -> argparse.Namespace:
    positive = between(1, 50000)
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="rows:\n" + "\n".join(f"  {name:15}{row.__doc__}" for name, row in ROWS.items()))
    parser.add_argument("rows", nargs="*", metavar="ROW", help="all of them, if none is named")
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--seconds", type=positive, default=2, help="of each TCP stream")
    parser.add_argument("--clients", type=positive, default=10000, help="in the rows with many")
    parser.add_argument("--queues", type=positive, default=64, help="of the link, in that row")
    parser.add_argument("--wireguard-go", type=executable, metavar="PATH")
    parser.add_argument("--ipsec-secgw", type=executable, metavar="PATH")
    parser.add_argument("--pktgen", type=executable, metavar="PATH", help="built with Lua")
    parser.add_argument("--before", type=lambda folder: executable(f"{folder}/penstock"),
                        metavar="FOLDER", help="an earlier build, to set beside this one")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every sample here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write an SVG chart here")
    parser.add_argument("--docs", action="store_true",
                        help="put the figures into docs/performance.md, and keep the others there")
    options = parser.parse_intermixed_args()
    for name in options.rows:
        if name not in ROWS:
            parser.error(f"there is no row called {name}; there are {', '.join(ROWS)}")
    if not PENSTOCK.is_penstock:
        parser.error("PENSTOCK_BUILD must be a build folder")
    return options


def describe_machine() -> str:
    cpu = describe_cpu(Path("/proc/cpuinfo").read_text())
    stock = subprocess.run([STOCK.path, "--version"], capture_output=True, text=True).stdout.split()
    return (f"{len(os.sched_getaffinity(0))} CPUs of {cpu}, "
            f"Linux {platform.release().split('-')[0]}, {' '.join(stock[:2])}")


def run_row(bench: Bench, name: str) -> bool:
    """A row that fails does not stop the others."""
    try:
        with Lab() as lab:
            try:
                ROWS[name](bench, lab)
            except AssertionError:
                for process, log in lab.logs(8).items():
                    print(f"--- {process}\n{log}", file=sys.stderr)
                raise
    except (AssertionError, OSError, subprocess.SubprocessError) as error:
        bench.note(f"The row {name} FAILED: {' '.join(str(error).split())}")
        return False
    return True


def main() -> int:
    options = parse()
    bench = Bench(options.rounds, options.seconds, describe_machine(), clients=options.clients,
                  queues=options.queues, wireguard_go=options.wireguard_go,
                  ipsec_secgw=options.ipsec_secgw, pktgen=options.pktgen, before=options.before)
    names = options.rows or list(ROWS)
    start, succeeded = time.monotonic(), True
    for index, name in enumerate(names, 1):
        print(f"[{index}/{len(names)}, {time.monotonic() - start:.0f} s] {name}: "
              f"{ROWS[name].__doc__}", flush=True)
        succeeded &= run_row(bench, name)
    print(f"\n{bench.as_markdown()}", end="")
    if options.json:
        options.json.write_text(json.dumps(bench.as_json(), indent=1) + "\n")
    if options.chart:
        options.chart.write_text(chart.draw(bench, CHARTED))
    if options.docs:
        manual.write(PAGE, bench, CHARTED)
    return 0 if succeeded else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
