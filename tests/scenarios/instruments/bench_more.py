"""penstock-bench at sites like operators', and in the guest. It is not part of CI."""

import json
import os
import pty
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from harness import PENSTOCK, SERVER_INNER, STOCK, Tunnel, UdpStream, program, wait_for
from harness.guest import KERNEL, Guest
from harness.ports import leave_to_dpdk
from harness.ssh import PASSWORD
from test_bench import BENCH, WORKS, site, works_of  # noqa: F401

# flake8: noqa: F811

ALONE = {work for work in WORKS if not work.startswith("CPU")} | {"CPU, both ends"}


def outcomes(report):
    return {subject: row["outcome"] for subject, row in report["rows"].items()}


def wait_loaded(site):
    wait_for(lambda: any("iperf3 --json" in line and "198.18.94.1" in line
                         for line in site.commands(site.hosts[1])), "traffic in the tunnel")


def pids_of(host, name):
    return [pid for pid in host.pids() if Path(f"/proc/{pid}/comm").read_text() == name + "\n"]


def replace(site, index, path, script):
    """Puts a script in a program's place on one host."""
    site.hosts[index].run(*site.prefixes[index], "mount", "--bind",
                          site.lab.write(Path(path).name, script, 0o755), path)


def test_every_row_over_ipv6_with_dpdk_on_another_link(site):
    site.join("eth2", "")
    for host in site.hosts:
        leave_to_dpdk(host, "eth2")
    before = site.state()
    device = "net_af_packet0,iface=eth2"
    site.run(f"--addresses 2001:db8:1::1 2001:db8:1::2 --dpdk {device} {device} "
             "--only bare,openvpn,socket,xdp,dpdk")
    report = site.report()
    assert set(outcomes(report).values()) == {"measured"}
    assert all(works_of(report, subject) == WORKS for subject in report["rows"])
    assert [port["kind"] for port in report["rows"]["Penstock, DPDK"]["ports"]["client1"]] == \
        ["dpdk"]
    site.wait_for_state(before)

    device = "net_af_packet0,iface=eth0"
    assert "carries this SSH" in site.run(f"--only dpdk --dpdk {device} {device}", 1)
    assert "no NIC 0000:ff:1f.7 that is ready" in site.run("--dpdk FF:1f.7 ff:1f.7", 1)
    assert "a route in 10.1.0.0/25" in site.run("--dpdk-addresses 10.1.0.8/25 10.1.0.9/25", 1)


@pytest.mark.parametrize("end", ["ctrl-c", "killed", "ssh killed", "silence", "agents killed"])
def test_a_run_that_is_cut_short_leaves_nothing(site, end):
    before = site.state()
    bench = site.start("--only xdp --seconds 100 --timeout 8")
    bench.wait_log("Ping, idle")
    wait_loaded(site)
    for host, prefix in zip(site.hosts, site.prefixes):
        assert "xdp" in host.ip_json("link show eth1")[0]
        assert "PRIVATE" not in "".join(site.commands(host))
        host.run(*prefix, "test", "!", "-e", "/run/penstock")

    if end == "ctrl-c":
        os.killpg(bench.pid, signal.SIGINT)
    elif end == "killed":
        os.killpg(bench.pid, signal.SIGKILL)
    elif end == "ssh killed":
        os.kill(max(pids_of(site.operator, "ssh")), signal.SIGKILL)
    elif end == "silence":
        site.switch.ip("link set port0 nomaster")
    else:
        for pid in [pid for host in site.hosts for pid in pids_of(host, "python3")]:
            os.kill(pid, signal.SIGKILL)
    # A host that has not yet been silent for long enough is given 28 s more for its last words.
    assert bench.wait(60) == {"ctrl-c": 130, "killed": -signal.SIGKILL}.get(end, 1)
    site.wait_for_state(before)
    if end != "killed":
        assert bench.count("Both hosts are as they were") == (end == "ctrl-c")
        report = site.report()
        assert outcomes(report) == {"Penstock, AF_XDP": "cut short"} and report["stopped"]
        assert bool(report["left_behind"]) == (end != "ctrl-c")


def test_a_row_that_stays_on_sockets_says_so_and_has_no_figures(site):
    site.hosts[1].run("tc qdisc add dev eth1 root tbf rate 30mbit burst 32k latency 20ms")
    site.run("--only xdp")
    report = site.report()
    row = report["rows"]["Penstock, AF_XDP"]
    assert row["outcome"] == "not taken" and not report["figures"]
    assert "took AF_XDP on client2" in row["detail"] and "tbf" in row["detail"]


def test_a_firewall_is_named_and_left_alone(site):
    def allow(*rules):
        site.hosts[0].nft("flush ruleset\ntable inet f { chain input { type filter hook input "
                          "priority 0; policy drop; ct state established accept; "
                          + "".join(f"{rule} accept; " for rule in ("tcp dport 22", *rules)) +
                          "}; }")

    allow("th dport 11941")
    said = site.run("--only openvpn --timeout 6", 1)
    assert "10.1.0.1, UDP port 11940" in said and "ufw allow 11940/udp" in said
    allow("iifname eth1")
    assert "nothing comes through the tunnel" in site.run("--only openvpn --timeout 6", 1)
    allow("th dport 11941", "udp dport 11940")
    before = site.state()
    assert "client1 answers no ping" in site.run("--only openvpn")
    assert works_of(site.report(), "OpenVPN") == {work for work in WORKS if "Ping" not in work}
    site.wait_for_state(before)


@pytest.mark.parametrize("kind", [PENSTOCK, STOCK], ids=["penstock", "stock"])
def test_a_daemon_in_production_is_not_disturbed(lab, site, kind):
    """It has the first port, network and name that the run would take."""
    host = site.hosts[0]
    settings = "port 11940\ndev psbench0\ndev-type tun\n"
    server = lab.server(kind, host, settings + "local 192.0.2.2\nroute 198.18.0.0 255.254.0.0")
    Tunnel(server, lab.client(STOCK, site.operator, settings + "remote 192.0.2.2")).check(
        fast=False)
    before = site.state()
    assert f"(pid {server.pid}) on client1 can be reached by eth0" in site.run(
        "--interfaces eth0 eth0 --allow-ssh-interface", 1)
    if kind.is_penstock:
        assert "eth0 on client1 has an XDP program already" in site.run(
            "--interfaces eth0 eth0 --allow-ssh-interface --allow-vpn-interface --dry-run")
    assert "is in use" in site.run("--port 11939", 1)
    with UdpStream(site.operator, host, SERVER_INNER, rate=20) as stream:
        said = site.run("--only xdp")
    stream.assert_perfect()
    assert "device psbench1, 10.251.94.0/28" in said and "UDP port 11942" in said
    assert outcomes(site.report()) == {"Penstock, AF_XDP": "measured"}
    site.wait_for_state(before)


def test_what_stops_a_run_before_it_starts(site):
    assert "cannot become root" in site.run("", 1, hosts="powerless@client1 client2")
    assert "password is required" in site.run("", 1, hosts="careful@client1 client2")
    assert "one machine" in site.run("", 1, hosts="client1 root@client1")
    assert "has no interface eth7" in site.run("--interfaces eth1 eth7", 1)
    assert "Connection refused" in site.run("", 1, hosts="client1 192.0.2.1")
    assert "cannot write" in site.run("--output missing/report.html", 2)
    assert "add --yes" in site.operator.run(*site.command(""), check=False).stderr

    # The SSH and the other link now share a NIC.
    for number, host in enumerate(site.hosts, 1):
        host.ip("link delete eth1", "link add eth1 link eth0 up type macvlan",
                f"address add 10.1.0.{number}/24 dev eth1")
    assert "eth0 on client1 carries this SSH" in site.run("--interfaces eth1 eth1", 1)
    assert "eth0 on client1 carries this SSH" in site.run("", 1)
    assert "will be filled" in site.run("--allow-ssh-interface --dry-run")

    site.hosts[1].run(*site.prefixes[1], "mount", "--bind", "/dev/null", "/usr/bin/iperf3")
    assert "client2 lacks programs. Run there: sudo apt-get install iperf3" in site.run("", 1)
    assert not list(site.lab.directory.glob("report.*"))


@pytest.mark.parametrize("typed", [PASSWORD, "wrong"])
def test_sudo_with_a_password_and_the_question(site, typed):
    ours, theirs = pty.openpty()
    with site.operator.entered():
        bench = subprocess.Popen(
            ["setsid", "--ctty", *map(str, site.command("--only bare", "careful@client1 client2"))],
            cwd=site.lab.directory, stdin=theirs, stdout=theirs, stderr=theirs)
    screen = b""

    def read_until(text):
        nonlocal screen
        while text not in screen:
            screen += os.read(ours, 4096)

    os.close(theirs)
    read_until(b"Password for sudo on careful@client1: ")
    os.write(ours, typed.encode() + b"\n")
    if typed == PASSWORD:
        read_until(b"Go on? [y/N] ")
        assert "horse" not in "".join(site.commands(site.hosts[0]) + site.commands(site.operator))
        os.write(ours, b"y\n")
    read_until(b"Wrote report.html" if typed == PASSWORD else b"cannot become root")
    assert bench.wait() == (typed != PASSWORD) and typed.encode() not in screen
    os.close(ours)


def test_a_host_s_text_stays_text(site):
    markup = "</pre></td><script>alert(1)</script><img src=x>"
    real = site.lab.directory / "real-penstockctl"
    real.write_bytes(program("penstockctl").read_bytes())
    real.chmod(0o755)
    replace(site, 1, str(program("penstockctl")), f"""
        #!/bin/sh
        case "$*" in
        --version | *doctor) printf '{markup}\\033[2J\\377\\n' ;;
        *) exec {real} "$@" ;;
        esac
    """)
    said = site.run("--only socket")
    assert f"{markup}?[2J" in said and "The versions differ" in said and "\033" not in said

    class Page(HTMLParser):
        tags, text = set(), ""

        def handle_starttag(self, tag, attributes):
            self.tags |= {tag, *(name for name, _ in attributes)}

        def handle_data(self, data):
            self.text += data

    page = Page()
    page.feed((site.lab.directory / "report.html").read_text())
    assert page.text.count(markup) == 3 and not page.tags & {"script", "img", "src", "href"}


def test_two_namespaces(lab):
    host = lab.host("machine")
    host.run(sys.executable, "-B", BENCH, "--path", program(""), "--only", "xdp,dpdk", "--rounds",
             1, "--seconds", 1, "--output", "report")
    report = json.loads((lab.directory / "report.json").read_text())
    assert works_of(report, "Penstock, AF_XDP") == works_of(report, "Penstock, DPDK") == ALONE
    assert host.devices() == ["lo"] and not list(Path("/tmp").glob("penstock-bench-*"))


def in_guest(guest, options):
    """Returns the report. A command's answer may not take this long, so it runs behind."""
    guest.run(f"({sys.executable} -B {BENCH} --path {program('')} --rounds 1 --seconds 2 --yes "
              f"--timeout 120 --output report {options}; echo status $?) >bench.out 2>&1 &")
    said = guest.lab.directory / "bench.out"
    wait_for(lambda: said.exists() and "\nstatus " in said.read_text(), "penstock-bench", 900)
    assert said.read_text().endswith("status 0\n"), said.read_text()
    return json.loads((guest.lab.directory / "report.json").read_text())


def test_kernel_modules_in_the_guest(lab):
    """DCO's module is there before and after. WireGuard's is loaded, and unloaded again."""
    assert (KERNEL / "ovpn-dco-v2.ko").exists(), "run scripts/interop --module"
    guest = Guest(lab, lab.host("machine"), nics=[], iommu=False, modules=[
        "veth", "tun", "udp_tunnel", "ip6_udp_tunnel", "gcm", "ctr", "ghash_generic", "aesni_intel"
    ])
    guest.run(f"insmod {KERNEL}/ovpn-dco-v2.ko")
    loaded = "cut -d ' ' -f 1 /proc/modules | grep -v _diag"  # the kernel loads those for ss
    modules = set(guest.run(loaded).stdout.split())
    report = in_guest(guest, "--only openvpn,dco,wireguard")
    assert [row["detail"].split()[-1] for row in report["rows"]] == [
        "tun.", "ovpn-dco.", "wireguard."]
    for row in report["rows"]:
        assert works_of(report, row["subject"]) >= {"One TCP stream", "64-byte UDP packets"}
    assert set(guest.run(loaded).stdout.split()) == modules


def test_bound_nics_in_the_guest(lab):
    """Two namespaces of one guest are the hosts, and each has one of its NICs."""
    host = lab.host("machine")
    guest = Guest(lab, host, ["virtio", "virtio"], modules=["tun", "vfio_pci", "vfio_iommu_type1"])
    host.bridge("br0", "tap0", "tap1")
    lab.write("enter", """
        #!/bin/sh
        while [ "$1" != -- ]; do shift; done
        exec ip netns exec "$2" sh -c "$3"
    """, 0o755)
    guest.ctl("bind --hugepages 0 eth0 eth1")
    guest.run("for name in a b; do ip netns add $name; ip -n $name link set lo up; done")
    nics = f"{guest.pci_address(0)} {guest.pci_address(1)}"
    report = in_guest(guest, f"--ssh ./enter --only dpdk --dpdk {nics} a b")
    assert report["rows"][0]["outcome"] == "measured", report["rows"]
    assert report["hosts"]["b"]["DPDK device"].startswith(f"{guest.pci_address(1)}: virtio")

    # With one of them held open, as by a daemon, it chooses the other by itself.
    group = guest.run(f"readlink /sys/bus/pci/devices/{guest.pci_address(0)}/iommu_group").stdout
    said = guest.run(f"exec 9</dev/vfio/{Path(group).name}; {sys.executable} -B {BENCH} --ssh "
                     f"./enter --path {program('')} --only dpdk --dry-run a b").stdout
    assert f"takes over {guest.pci_address(1)} on a" in said
