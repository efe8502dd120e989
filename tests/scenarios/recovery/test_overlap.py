"""In an upgrade the old dataplane forwards until the new one is ready, whichever of them fails."""

import os
import signal

import pytest

from harness import (PENSTOCK, SERVER_INNER, STOCK, Capture, Roles, UdpStream, inject, program,
                     wait_for, wait_reachable)


def begin_upgrade(lab, server):
    """Starts one whose new dataplane waits until the file `gate` says how to go on."""
    folder = lab.directory / "next"
    folder.mkdir()
    (folder / "penstock").write_bytes(program("penstock").read_bytes())
    (folder / "penstock").chmod(0o755)
    for name in ("penstock-control", "penstock-hooks"):
        (folder / name).symlink_to(program(name))
    lab.write("next/penstock-dataplane", f"""
        #!/bin/sh
        if [ -S /proc/self/fd/3 ] && mkdir {folder}/waiting 2>/dev/null; then
            until [ -s {lab.directory}/gate ]; do sleep 0.05; done
            grep -q fail {lab.directory}/gate && exit 1
        fi
        exec {program("penstock-dataplane")}
    """, 0o755)
    tool = lab.start(server.host, program("penstockctl"), "--pid", server.pid, "upgrade",
                     folder / "penstock")
    wait_for((folder / "waiting").exists, "the new dataplane to be started")
    return tool


@pytest.mark.parametrize("fails", ["nothing", "new", "old", "old and tally"])
def test_what_passes_meanwhile_is_counted_and_cannot_be_replayed(lab, fails):
    tunnel = lab.tunnel(Roles(PENSTOCK, STOCK), routed=True)
    server, client = tunnel.server, tunnel.client
    wait_reachable(client.host, SERVER_INNER)
    with UdpStream(client.host, server.host, SERVER_INNER, drain=0.1) as up:
        with UdpStream(server.host, client.host, client.address(), drain=0.1) as down:
            tool = begin_upgrade(lab, server)
            counted = server.status()["clients"][0]["received"]["packets"]
            with Capture(tunnel.router, "eth0") as capture:
                up.wait_more(30)
                down.wait_more(30)
        down.assert_perfect()
        delivered = [one for one in capture.datagrams(outgoing=True) if one.is_data][:20]
        if "tally" in fails:
            os.kill(server.children()["penstock"], signal.SIGKILL)
        if "old" in fails:
            server.kill_child("dataplane")
        server.deaths_expected += fails == "new"
        lab.write("gate", "fail" if fails == "new" else "go")
        assert tool.wait() == 0
        assert set(server.children()) == {"control", "dataplane"}
        if "tally" in fails:
            wait_for(lambda: not server.status()["clients"], "the session to be ended")
        inject(tunnel.router, *delivered, device="eth0")
        if "tally" in fails:
            wait_for(lambda: server.drops("unknown_peer") >= 20, "the replays to be dropped")
        else:
            wait_for(lambda: server.drops("replay") == 20, "the replays to be dropped")
    assert up.duplicated == 0
    if "tally" not in fails:
        wait_reachable(client.host, SERVER_INNER)
        after = server.status()["clients"][0]
        assert after["received"]["packets"] >= max(counted + 30, up.received)
        assert (after["keys"] > 1) == (fails == "old")
        assert not client.count("bad packet ID|Decrypt error|TLS Error")


def test_a_failed_exec_leaves_the_dataplane_alone(lab):
    tunnel = lab.tunnel(Roles(PENSTOCK, STOCK))
    server, client = tunnel.server, tunnel.client
    dataplane = server.children()["dataplane"]
    lab.write("once", f'#!/bin/sh\nrm "$0"\nexec {program("penstock")}\n', 0o755)
    with UdpStream(server.host, client.host, client.address()) as stream:
        stream.wait_more()
        result = server.ctl("upgrade", "once", check=False)
        assert result.returncode == 1 and "No such file" in result.stderr
        wait_for(lambda: server.status()["state"] == "running", "a new control process")
        stream.wait_more()
    stream.assert_perfect()
    children = server.children()
    assert children["dataplane"] == dataplane and "penstock" not in children


def test_an_order_to_end_waits_for_the_last_counts(lab):
    lab.write("note", '#!/bin/sh\necho "$bytes_received" > bytes\n', 0o755)
    tunnel = lab.tunnel(Roles(PENSTOCK, STOCK),
                        server="script-security 2\nclient-disconnect ./note")
    server, client = tunnel.server, tunnel.client
    begin_upgrade(lab, server)
    server.signal(signal.SIGTERM)
    with UdpStream(client.host, server.host, SERVER_INNER, size=1000, drain=0) as stream:
        stream.wait_more(50)
    lab.write("gate", "go")
    assert server.wait() == 0
    assert int((lab.directory / "bytes").read_text()) > 50_000
