"""What OpenVPN 2.7 added, against 2.7 itself in both roles, and the configurations that it ships.

scripts/interop prepares and runs these. The file's name keeps it out of the ordinary run.
"""

import shutil

import pytest

from harness import PENSTOCK, READY, SERVER_INNER, Roles, Tunnel, features, ping, wait_reachable
from harness.guest import CACHE
from harness.releases import in_release

EXAMPLES = CACHE / "sid/usr/share/doc/openvpn/examples"


@pytest.fixture(autouse=True)
def place_for_hosts():
    """A minimal Debian has no such file to mount ours over."""
    (CACHE / "sid/etc/hosts").touch()


@pytest.fixture(params=["as-server", "as-client"])
def roles(lab, request):
    other = in_release(lab, "sid")
    return Roles(PENSTOCK, other) if request.param == "as-server" else Roles(other, PENSTOCK)


def test_several_listeners(lab, roles):
    server, clients = features.one_pool_for_all_listeners(lab, roles)
    for client in clients:
        Tunnel(server, client).check(20_000, fast=client is not clients[2])


@pytest.mark.parametrize("check", [features.override_username, features.name_for_a_certificate,
                                   features.recursive_routing,
                                   features.route_table_and_redirect_variables, features.key_age,
                                   features.same_interface, features.asking_a_front_end])
def test_directive(lab, roles, check):
    check(lab, roles)


def test_preresolve(lab, roles):
    features.preresolve(lab, roles, "" if roles.client.is_penstock else str(CACHE / "sid"))


@pytest.mark.parametrize("form", ["pem", "der", "p12"])
def test_keys_by_uri_and_no_dev_line(lab, roles, form):
    lab.tunnel(roles, features.key_files(lab, "server", form),
               features.key_files(lab, "client1", form), both="-dev").check(20_000)


@pytest.mark.parametrize("server, reached", [
    ("", "4"), ("local *", "4"), ("proto udp6\nlocal *", "46"),
    ("local :: 1194", "46"), ("local 0.0.0.0\nlocal ::\nbind ipv6only", "46"),
    ("local * 1194 udp\nlocal * 1194 tcp", "4")])
def test_families_of_a_wildcard(lab, roles, server, reached):
    server_host, host = lab.pair()
    lab.server(roles.server, server_host, server)
    for family, address in ("4", "192.0.2.1"), ("6", "2001:db8::1"):
        client = lab.client(roles.client, host, f"remote {address}\nconnect-retry-max 1\n"
                            "connect-timeout 2", wait=False)
        if family in reached:
            client.wait_ready().stop()
        else:
            assert client.wait() == 1 and not client.count(READY)


def test_default_ciphers_and_a_name_by_oid(lab, roles):
    tunnel = lab.tunnel(roles, "data-ciphers DEFAULT:AES-192-CBC\nx509-username-field 2.5.4.3\n"
                        "verify-x509-name client1 name", "data-ciphers AES-192-CBC\nlport 0")
    tunnel.check(20_000)
    tunnel.client.stop()
    lab.client(roles.client, tunnel.client.host, "data-ciphers CHACHA20-POLY1305")


def test_a_pool_file_from_a_server_with_no_topology(lab):
    """It keeps its addresses once the line that the refusal names is added."""
    config = "-topology\nifconfig-pool-persist pool\n"
    tunnel = lab.tunnel(Roles(in_release(lab, "sid"), PENSTOCK), config)
    address = tunnel.client.address()
    tunnel.client.stop()
    tunnel.server.stop()
    refused = lab.server(PENSTOCK, tunnel.server.host, config, wait=False)
    line = refused.wait_log("add the line '(.*?)'")[1]
    assert refused.wait() == 1
    lab.server(PENSTOCK, tunnel.server.host, config + line)
    assert lab.client(in_release(lab, "sid"), tunnel.client.host).address() == address


def sample(name):
    return (EXAMPLES / "sample-config-files" / name).read_text()


def test_the_loopback_pair(lab, roles):
    """As they are, through a renegotiation."""
    shutil.copytree(EXAMPLES / "sample-keys", lab.directory / "sample-keys")
    host = lab.host("loopback")
    hosts = lab.write("hosts", "127.0.0.1 localhost\n")
    mounts = {"/etc/hosts": hosts, str(CACHE / "sid/etc/hosts"): hosts}
    ends = [lab.daemon(kind, host, sample(name), name=name, mounts=mounts) for kind, name in
            [(roles.server, "loopback-server"), (roles.client, "loopback-client")]]
    for end in ends:
        end.wait_ready().wait_log("Control Channel: TLS", 2)
    assert [end.count(READY) for end in ends] == [1, 1]
    assert not any(end.count("Authenticate/Decrypt|AEAD Decrypt error|WARNING: '") for end in ends)


def test_the_sample_server_and_client(lab, roles):
    """Only the server's name and the folder for logs are changed."""
    shutil.copytree(EXAMPLES / "sample-keys", lab.directory, dirs_exist_ok=True)
    server, client = lab.pair()
    serving = sample("server.conf").replace("/var/log/openvpn/", "")
    calling = sample("client.conf").replace("my-server-1", "192.0.2.1")
    Tunnel(lab.daemon(roles.server, server, serving, wait=True),
           lab.daemon(roles.client, client, calling, wait=True)).check()


@pytest.mark.parametrize("proto, extra", [("udp", ""), ("tcp", ""), ("udp6", "cipher AES-256-CBC")])
def test_clients_with_no_device(lab, roles, proto, extra):
    """A client only logs in, on a port that is right or wrong."""
    server_host, host = lab.pair()
    both = f"tls-auth keys/shared.key\npersist-tun\n{extra}\n"
    server = lab.server(roles.server, server_host, both + f"proto {proto}\nmax-clients 100\n"
                        "explicit-exit-notify 3\nserver-ipv6 fd00::/64\nwritepid server.pid")
    address = "2001:db8::1" if proto == "udp6" else "192.0.2.1"
    client = (both + "dev null\nifconfig-noexec\nroute-nopull\nresolv-retry 0\n"
              "connect-retry-max 1\nserver-poll-timeout 1\nexplicit-exit-notify 3\n")
    assert lab.client(roles.client, host, client + f"remote {address} 1194 {proto}").stop() == 0
    wrong = lab.client(roles.client, host, client + f"remote {address} 11194 {proto}", wait=False)
    assert wrong.wait() == 1 and not wrong.count(READY)
    lab.client(roles.client, host, both + f"remote {address} 1194 {proto}")
    wait_reachable(host, SERVER_INNER)
    assert ping(host, server.address(6))
