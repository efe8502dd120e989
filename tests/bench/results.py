"""The settings of a run of scripts/bench, beside its results."""

from dataclasses import dataclass
from typing import Optional

from penstock_bench.results import Results


@dataclass(kw_only=True)
class Bench(Results):
    clients: int
    queues: int
    wireguard_go: Optional[str]
    ipsec_secgw: Optional[str]
    pktgen: Optional[str]
    before: Optional[str]
