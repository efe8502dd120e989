"""What OpenVPN 2.7 added, with stock at the other end. versions/additions.py has 2.7 there."""

import subprocess

import pytest

from harness import (PENSTOCK, READY, SERVER_INNER, STOCK, Roles, features, ping, program,
                     wait_for)
from harness.daemon import merge_config
from harness.lab import SERVER_DEFAULTS
from harness.scripts import lines, needs_penstock

pytestmark = needs_penstock
AS_SERVER, AS_CLIENT = Roles(PENSTOCK, STOCK), Roles(STOCK, PENSTOCK)


def test_override_username_outlives_an_upgrade(lab):
    tunnel = features.override_username(lab, AS_SERVER)
    tunnel.server.ctl("upgrade")
    count = len(lines(lab, "logins"))
    wait_for(lambda: len(lines(lab, "logins")) > count, "a renegotiation")
    assert lines(lab, "logins")[-1].startswith("bob/")
    assert ping(tunnel.client.host, SERVER_INNER) and tunnel.client.count(READY) == 1


def test_routes_leave_their_table_even_after_an_upgrade(lab):
    client = features.route_table_and_redirect_variables(lab, AS_CLIENT).client
    client.ctl("upgrade")
    lab.client(PENSTOCK, client.host, "dev tun1\nroute-nopull\n"
               "route 10.2.0.0 255.255.0.0 net_gateway", identity="client2")
    assert client.stop() == 0 and not features.routes_in(client.host, "55")
    assert "10.2.0.0/16" in features.routes_in(client.host, "main")


def test_tls_crypt_v2_max_age(lab):
    features.key_age(lab, AS_SERVER)


def test_multihome_same_interface(lab):
    features.same_interface(lab, AS_SERVER)


def test_username_only_and_a_concatenated_challenge(lab):
    features.asking_a_front_end(lab, AS_CLIENT)


def test_keys_by_uri_and_no_dev_line(lab):
    tunnel = lab.tunnel(Roles(PENSTOCK, PENSTOCK), features.key_files(lab, "server", "der"),
                        features.key_files(lab, "client1", "p12"), both="-dev")
    assert ping(tunnel.client.host, SERVER_INNER)
    (address,) = tunnel.server.host.ip_json("-4 address show tun0")[0]["addr_info"]
    assert address["broadcast"] == "10.8.0.255"


def check(lab, config):
    lab.write("checked.conf", merge_config(SERVER_DEFAULTS, config))
    return subprocess.run([program("penstockctl"), "check", "checked.conf"], cwd=lab.directory,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


UNSAID = "-topology\nifconfig-pool-persist pool\nclient-config-dir clients\n"


@pytest.mark.parametrize("pool, file, cause", [
    ("a,10.8.0.2,\n", "", "pool gives out 10.8.0.2"),
    ("a,10.8.0.4,\r\nb,10.8.0.9,\r\n", "", "pool gives out 10.8.0.9"),
    ("a,10.8.0.4\nb,10.8.0.6\n", "", "pool gives out 10.8.0.6"),
    ("", "\ufeffIfconfig-Push 10.8.0.10 255.255.255.0 # fixed", "in 'a' has a netmask"),
    ("a,10.8.0.4,\nb,10.8.0.10\n#c,10.8.0.2\nd,10.9.0.3", "ifconfig-push 10.8.0.14 10.8.0.13", ""),
    ("", 'ifconfig-push 10.8.0.10 255.255.255.0\npush "topology subnet"', "")])
def test_check_tells_what_no_topology_means(lab, pool, file, cause):
    lab.write("pool", pool)
    lab.write("clients/a", file)
    result = check(lab, UNSAID)
    assert result.returncode == bool(cause), result.stdout
    assert (cause or "net30 is assumed") in result.stdout and "'topology subnet'" in result.stdout
    said = check(lab, UNSAID + "topology net30")
    assert said.returncode == 0 and "assumed" not in said.stdout


def test_no_topology_is_net30_unless_the_pool_file_is_from_subnet(lab):
    lab.write("clients/a", "")
    tunnel = lab.tunnel(AS_SERVER, UNSAID)
    assert tunnel.client.address() == "10.8.0.6" and tunnel.server.stop() == 0
    assert check(lab, UNSAID).returncode == 0
    lab.write("pool", "client1,10.8.0.2,\n")
    server = lab.server(PENSTOCK, tunnel.server.host, UNSAID, wait=False)
    assert server.wait() == 1 and server.count("add the line 'topology subnet'")
    assert lines(lab, "pool") == ["client1,10.8.0.2,"]
