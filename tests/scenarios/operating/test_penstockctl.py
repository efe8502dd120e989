"""penstockctl's status and kick."""

import os
import shutil

from harness import PENSTOCK, SERVER_INNER, STOCK, Roles, ping, program, wait_for, wait_reachable

AS_NOBODY = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]


def unprivileged(lab, host, *arguments):
    copy = shutil.copy(program("penstockctl"), lab.directory)  # the build may be in a closed folder
    return host.run(*AS_NOBODY, copy, *arguments, check=False)


def test_status_counts_traffic_and_names_the_way(lab, roles):
    tunnel = lab.tunnel(roles)
    ours = tunnel.penstock
    wait_reachable(tunnel.client.host, SERVER_INNER)
    assert (pinged := ping(tunnel.client.host, SERVER_INNER, 10, size=1000))
    status = ours.status()
    peer, = status["clients"]
    assert status["role"] == ("server" if ours is tunnel.server else "client")
    assert peer["common_name"] == ("client1" if ours is tunnel.server else "server")
    assert peer["path"]["way"] == "af_xdp" and peer["cipher"] == "AES-256-GCM"
    for direction in ("received", "sent"):
        assert 10_500 < peer[direction]["bytes"] < (pinged.requests + 4) * 1070
    assert status["device"]["address4"] == f"{ours.address()}/24"
    assert [port["name"] for port in status["ports"]] == ["eth0"]
    assert peer["remote"] in ours.ctl("status").stdout


def test_a_hostile_name_cannot_drive_the_terminal(lab):
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host)
    lab.keys.issue("evil", common_name='a,"b"\n\x1b[2J\x9b\u00e9')
    lab.client(STOCK, client_host, identity="evil")
    wait_reachable(client_host, SERVER_INNER)
    for text in (server.ctl("status").stdout, server.ctl("status", "--json").stdout, server.log()):
        assert "[2J" in text and not {"\x1b", "\x9b"} & set(text)


def test_other_users_are_kept_out(lab):
    server = lab.server(PENSTOCK, lab.pair()[0])
    assert os.stat(f"/run/penstock/{server.pid}.sock").st_mode & 0o777 == 0o600
    result = unprivileged(lab, server.host, "--pid", server.pid, "status")
    assert result.returncode == 1 and "Permission denied" in result.stderr


def test_kick_sends_a_client_away_or_makes_it_return(lab):
    tunnel = lab.tunnel(Roles(PENSTOCK, STOCK))
    server, client = tunnel.server, tunnel.client
    missing = server.ctl("kick", "client2", check=False)
    assert missing.returncode == 1 and "no such client" in missing.stderr
    server.ctl("kick", "client1")
    client.wait_ready(2)
    server.ctl("kick", "--halt", client.address())
    client.wait()
    wait_for(lambda: not server.status()["clients"], "the client to be forgotten")
