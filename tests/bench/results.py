"""The settings of a run of scripts/bench, beside its results."""

from dataclasses import dataclass
from typing import Optional

from harness import Kind
from penstock_bench.results import Results

BEFORE = "before"


@dataclass(kw_only=True)
class Bench(Results):
    clients: int
    queues: int
    wireguard_go: Optional[str]
    ipsec_secgw: Optional[str]
    pktgen: Optional[str]
    before: Optional[str]

    def earlier(self) -> dict[str, Kind]:
        """The build in --before as a subject, if there is one."""
        return {BEFORE: Kind(BEFORE, self.before, True)} if self.before else {}
