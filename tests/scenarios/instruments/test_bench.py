"""penstock-bench over a real sshd. bench_more.py has the rest, outside CI."""

import json
import sys
from pathlib import Path

import pytest

from harness import PENSTOCK, link, program, wait_for
from harness.ssh import start_sshd

BENCH = Path(__file__).resolve().parents[3] / "penstock_bench/__main__.py"
WORKS = {"One TCP stream", "8 TCP streams", "64-byte UDP packets", "CPU, server", "CPU, client",
         "Ping, idle", "Ping under load", "Ping under load, 99th percentile",
         "Pings lost under load"}


class Site:
    """An operator reaches two hosts by their eth0. Their eth1 lead to each other, slowly, which
    spares the CPU."""

    def __init__(self, lab):
        self.lab = lab
        self.operator, self.hosts = lab.switched(2)
        self.switch = lab.hosts[0]
        self.wire = self.join("eth1", "10.1.0.{0}/24 2001:db8:1::{0}/64")
        self.prefixes = [start_sshd(lab, host, f"192.0.2.{number}")
                         for number, host in enumerate(self.hosts, 2)]

    def join(self, name, addresses):
        wire = self.lab.host("wire")
        for number, host in enumerate(self.hosts, 1):
            link(host, addresses.format(number), wire, "", a_name=name, b_name=f"port{number}",
                 offloads=False)
            wire.run(f"tc qdisc add dev port{number} root tbf rate 40mbit burst 32k latency 20ms")
        wire.bridge("br0", "port1", "port2")
        return wire

    def command(self, options, hosts="client1 client2"):
        return [sys.executable, "-B", BENCH, "--ssh", "ssh -F ssh_config", "--path", program(""),
                "--rounds", 1, "--seconds", 1, "--output", "report.html", *options.split(),
                *hosts.split()]

    def run(self, options, status=0, **more):
        done = self.operator.run(*self.command(f"--yes {options}", **more), check=False,
                                 timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def start(self, options):
        """In a process group of its own, as under a shell."""
        return self.lab.start(self.operator, "setsid", *self.command(f"--yes {options}"),
                              name="bench")

    def report(self):
        report = json.loads((self.lab.directory / "report.json").read_text())
        report["rows"] = {row["subject"]: row for row in report["rows"]}
        return report

    def commands(self, host):
        """The command line of each process there, but for sshd's."""
        found = []
        for pid in host.pids():
            try:
                found.append(Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " "))
            except OSError:
                pass
        return sorted(line for line in found if line and not line.startswith("sshd"))

    def state(self):
        return [{
            "links": [(device["ifname"], device["flags"], device["mtu"], "xdp" in device,
                       [address["local"] for address in device["addr_info"]])
                      for device in host.ip_json("address")],
            "routes": host.ip_json("-4 route show table all"),
            "features": host.run("ethtool -k eth1").stdout,
            "rules": host.run("nft list ruleset").stdout,
            "files": host.run(*prefix, "find", "/run", "-path", "/run/sudo", "-prune", "-o",
                              "-print").stdout,
            "processes": self.commands(host),
        } for host, prefix in zip(self.hosts, self.prefixes)]

    def wait_for_state(self, state):
        try:
            wait_for(lambda: self.state() == state, "the hosts to be as they were")
        except AssertionError:
            for now, then in zip(self.state(), state):
                for name in now:
                    assert now[name] == then[name]


@pytest.fixture
def site(lab):
    if not PENSTOCK.is_penstock:
        pytest.skip("it measures Penstock")
    return Site(lab)


def works_of(report, subject):
    return {figure["work"] for figure in report["figures"] if figure["subject"] == subject}


def test_it_spares_its_ssh_measures_the_other_link_and_leaves_nothing(site):
    before = site.state()
    assert "eth0 on client1 carries this SSH session" in site.run("--interfaces eth0 eth0", 1)

    said = site.run("--only bare,xdp,dpdk --timeout 90")
    assert said.index("attaches an XDP program to eth1 on client1") < said.index("[1/2,")
    assert "Both hosts are as they were." in said
    site.wait_for_state(before)

    report = site.report()
    assert works_of(report, "Bare link") == WORKS
    xdp = report["rows"]["Penstock, AF_XDP"]
    assert xdp["outcome"] == "measured" and works_of(report, "Penstock, AF_XDP") > {"Ping, idle"}
    assert len(xdp["shares"]) == 2 and min(xdp["shares"].values()) >= 0.95
    assert "copy mode" in xdp["doctor"]["client2"]
    assert report["rows"]["Penstock, DPDK"]["outcome"] == "skipped"
    page = (site.lab.directory / "report.html").read_text()
    assert "<svg" in page and "copy mode" in page and "eth1: veth" in page
