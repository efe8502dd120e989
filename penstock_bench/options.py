"""The command line."""

import argparse
import ipaddress
import os
import re
import shlex
import time
from pathlib import Path
from typing import Callable

from .plan import FIRST_PORT
from .ways import WAYS

DESCRIPTION = """Measures the bare link, OpenVPN, WireGuard and Penstock between two machines that
it reaches by SSH, or with no hosts between two namespaces on this one. HOST-A is the server. It
says what it will do before it does anything, and leaves both as they were."""


def between(low: int, high: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not a number from {low} to {high}")
        return int(text)
    return number


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    def word(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise argparse.ArgumentTypeError(f"{text!r} is not {what}")
        return text
    return word


def _rows(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    if not names or set(names) - set(WAYS):
        raise argparse.ArgumentTypeError(f"the rows are {','.join(WAYS)}")
    return [name for name in WAYS if name in names]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="penstock-bench", usage="%(prog)s [OPTION...] [HOST-A HOST-B]",
        description=DESCRIPTION, allow_abbrev=False)
    add = parser.add_argument
    add("hosts", nargs="*", metavar="HOST", help="as ssh takes it: an alias, or USER@NAME")
    add("--interfaces", nargs=2, metavar=("A", "B"),
        help="the link to measure; by default the fastest network that both are on")
    add("--addresses", nargs=2, metavar=("A", "B"), type=ipaddress.ip_address,
        help="the same, by an address that each host has")
    add("--dpdk", nargs=2, metavar=("A", "B"),
        type=_matching(r"\w[\w:.,=/@+-]*", "a PCI address or a virtual device"),
        help="each host's DPDK device; by default its one bound NIC that is free")
    add("--dpdk-addresses", nargs=2, metavar=("A/BITS", "B/BITS"), type=ipaddress.ip_interface,
        help="for those devices, where the network dictates them")
    add("--allow-ssh-interface", action="store_true", help="use a link that carries the SSH")
    add("--allow-vpn-interface", action="store_true",
        help="use a link by which a running OpenVPN or Penstock can be reached")
    add("--only", type=_rows, default=list(WAYS), metavar="ROWS", help=f"of {','.join(WAYS)}")
    add("--cores", nargs=2, metavar=("A", "B"),
        type=_matching(r"\d+(-\d+)?(,\d+(-\d+)?)*", "a list of CPUs such as 2-5,8"),
        help="each Penstock's dataplane-cores")
    add("--rounds", type=between(1, 100), default=3, metavar="N", help="(%(default)s)")
    add("--seconds", type=between(1, 600), default=4, metavar="N",
        help="of each measurement (%(default)s)")
    add("--streams", type=between(2, 128), default=8, metavar="N",
        help="how many are many (%(default)s)")
    add("--port", type=between(1, 65534), metavar="N",
        help=f"it uses this one and the next (the first free pair from {FIRST_PORT})")
    add("--output", type=Path, metavar="FILE",
        default=time.strftime("penstock-bench-%Y%m%d-%H%M%S.html"),
        help="the report; the JSON goes beside it")
    add("--ssh", type=shlex.split, default="ssh", metavar="COMMAND",
        help="such as 'ssh -F other.conf'")
    add("--path", action="append", default=[], metavar="DIRECTORY",
        help="look for the programs here first, on both hosts")
    add("--timeout", type=between(5, 3600), default=30, metavar="SECONDS",
        help="of silence, after which a host undoes everything by itself (%(default)s)")
    add("--dry-run", action="store_true", help="say what it would do, and stop")
    add("--yes", action="store_true", help="do not ask before starting")
    return parser


def parse() -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_intermixed_args()
    if len(options.hosts) not in (0, 2) or len(set(options.hosts)) != len(options.hosts):
        parser.error("name two different hosts, or none")
    if not options.ssh:
        parser.error("--ssh needs a command")
    if options.interfaces and options.addresses:
        parser.error("give --interfaces or --addresses, not both")
    if options.addresses and options.addresses[0].version != options.addresses[1].version:
        parser.error("--addresses must be both IPv4 or both IPv6")
    if (pair := options.dpdk_addresses) and (pair[0].network != pair[1].network or
                                             pair[0] == pair[1]):
        parser.error("--dpdk-addresses must be two of one network, each with its /BITS")
    if not options.hosts:
        if options.interfaces or options.addresses or options.dpdk:
            parser.error("--interfaces, --addresses and --dpdk need two hosts")
        if os.geteuid() != 0:
            parser.error("with no hosts it makes network namespaces, and so needs root")
        options.path = [os.path.abspath(folder) for folder in options.path]
    if not all(folder.startswith("/") for folder in options.path):
        parser.error("--path must start with /")
    if options.output.is_dir():
        options.output /= parser.get_default("output")
    stem = re.sub(r"\.(html?|json)$", "", str(options.output))
    options.output, options.json = Path(f"{stem}.html"), Path(f"{stem}.json")
    for path in (options.output, options.json):
        if not options.dry_run and (path.is_dir() or not path.parent.is_dir() or
                                    not os.access(path if path.exists() else path.parent, os.W_OK)):
            parser.error(f"cannot write {path}")
    return options
