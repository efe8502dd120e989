"""Hosts, keys, daemons and traffic in network namespaces, for scenarios, the demo and benchmarks.

docs/testing.md is the guide. Everything here needs root.
"""

from .daemon import NO_DETOUR, PENSTOCK, READY, STOCK, Daemon, Kind, Roles, fast_path, program
from .frames import Capture, Datagram, inject
from .keys import Keys
from .lab import SERVER_INNER, SERVER_OUTER, SERVER_OUTER6, Lab, Tunnel
from .network import Host, link
from .process import Process, wait_for
from .traffic import UdpStream, iperf, ping, transfer, wait_reachable

__all__ = [
    "NO_DETOUR", "PENSTOCK", "READY", "SERVER_INNER", "SERVER_OUTER", "SERVER_OUTER6", "STOCK",
    "Capture", "Daemon", "Datagram", "Host", "Keys", "Kind", "Lab", "Process", "Roles", "Tunnel",
    "UdpStream", "fast_path", "inject", "iperf", "link", "ping", "program", "transfer", "wait_for",
    "wait_reachable",
]
