"""Per-client settings that lead elsewhere: host names, and files that a script includes."""

import os

import pytest

from harness import PENSTOCK, READY, STOCK

NAMES = "10.8.0.77 laptop.vpn.test\n10.8.0.78 2nd.vpn.test\nfd00:8::77 laptop.vpn.test\n"


def serve(lab, host, config):
    mounts = {"/etc/hosts": lab.write("hosts", NAMES),
              "/etc/nsswitch.conf": lab.write("nsswitch.conf", "passwd: files\nhosts: files\n")}
    return lab.server(PENSTOCK, host, "client-config-dir ccd\n" + config, mounts=mounts)


def test_a_name_in_ifconfig_push_is_resolved(lab):
    lab.write("ccd/client1", "ifconfig-push laptop.vpn.test 255.255.255.0\n")
    lab.write("ccd/client2", "ifconfig-push gone.vpn.test 255.255.255.0\n")
    lab.write("connect", """
        #!/bin/sh
        echo $ifconfig_pool_remote_ip > told-$common_name
        [ $common_name = client1 ] || echo ifconfig-push 2nd.vpn.test 255.255.255.0 > $1
    """, 0o755)
    host, hosts = lab.switched(2)
    serve(lab, host, "script-security 2\nclient-connect connect")
    assert lab.client(STOCK, hosts[0]).address() == "10.8.0.77"
    assert (lab.directory / "told-client1").read_text() == "10.8.0.77\n"
    assert lab.client(STOCK, hosts[1], identity="client2").address() == "10.8.0.78"


def test_names_for_ipv6_unknown_names_and_names_at_a_reload(lab):
    lab.write("ccd/client1", "ifconfig-push laptop.vpn.test 255.255.255.0\n"
                             "ifconfig-ipv6-push laptop.vpn.test/64\n")
    lab.write("ccd/client2", "ifconfig-push gone.vpn.test 255.255.255.0\n")
    host, hosts = lab.switched(2)
    server = serve(lab, host, "server-ipv6 fd00:8::/64")
    client = lab.client(STOCK, hosts[0])
    assert client.address(6) == "fd00:8::77"
    unknown = lab.client(STOCK, hosts[1], identity="client2", wait=False)
    unknown.wait_log("AUTH_FAILED,TEMP")
    server.wait_log("cannot resolve .*gone.vpn.test")
    assert not unknown.count(READY)

    server.ctl("reload")
    assert server.status()["client_count"] == 1
    lab.write("ccd/client1", "ifconfig-push 2nd.vpn.test 255.255.255.0\n")
    server.ctl("reload")
    assert client.wait_ready(2).address() == "10.8.0.78"


def verdict(lab, host, identity):
    client = lab.client(STOCK, host, identity=identity, wait=False)
    answer = client.wait_log("AUTH_FAILED|PUSH_REPLY.*")[0]
    client.stop()
    return answer


def start_including(lab, config):
    lab.write("connect", '#!/bin/sh\necho "config groups/$common_name" > "$1"\n', 0o755)
    host, client_host = lab.pair()
    lab.server(PENSTOCK, host, "script-security 2\nclient-connect connect\n" + config)
    return client_host


def test_client_connect_includes_files(lab):
    lab.write("groups/client1", "ifconfig-push 10.8.0.77 255.255.255.0\nconfig groups/staff")
    lab.write("groups/staff", 'push "route 10.77.0.0 255.255.0.0"')
    lab.write("groups/client2", "disable\n")
    host = start_including(lab, "")
    pushed = verdict(lab, host, "client1")
    assert "ifconfig 10.8.0.77 " in pushed and "route 10.77.0.0" in pushed
    assert verdict(lab, host, "client2") == "AUTH_FAILED"


def test_an_include_of_client_connect_that_cannot_be_read_refuses_the_login(lab):
    lab.write("groups/client1", "ifconfig-push 10.8.0.77 255.255.255.0\n", 0o600)
    lab.write("groups/client2", "config groups/client2\n")
    host = start_including(lab, "user nobody\ngroup nogroup")
    assert verdict(lab, host, "client1") == verdict(lab, host, "client2") == "AUTH_FAILED"
    assert verdict(lab, host, "client3").startswith("PUSH_REPLY")  # it has no file


def test_a_variable_cannot_lead_an_include_out_of_its_folder(lab):
    lab.write("groups/staff", 'push "route 10.77.0.0 255.255.0.0"')
    lab.write("private", 'push "route 10.66.0.0 255.255.0.0"', 0o600)
    lab.write("connect", '#!/bin/sh\necho "config keys/../groups/$UV_GROUP" > "$1"\n', 0o755)
    host, client_host = lab.pair()
    lab.server(PENSTOCK, host, "script-security 2\nclient-connect connect")
    for group, expected in (("staff", "route 10.77.0.0"), ("../private", "AUTH_FAILED")):
        client = lab.client(STOCK, client_host, f"push-peer-info\nsetenv UV_GROUP {group}",
                            wait=False)
        assert expected in client.wait_log("AUTH_FAILED|PUSH_REPLY.*")[0]
        client.stop()


def test_a_token_in_a_per_client_file_is_sent_only_by_push(lab):
    lab.write("ccd/client1", "auth-token ticket\n")
    lab.write("ccd/client2", 'push "auth-token ticket"\n')
    host, client_host = lab.pair()
    serve(lab, host, "")
    assert ["auth-token" in verdict(lab, client_host, name) for name in ("client1", "client2")] == [
        False, True]


@pytest.mark.parametrize("command", ['echo "config groups/$common_name" > "$1"',
                                     'ln -sf "$PWD/groups/$common_name" "$1"'])
def test_the_daemons_groups_open_no_file_for_client_connect(lab, command):
    settings = 'push "route 10.77.0.0 255.255.0.0"\n'
    os.chown(lab.write("groups/client1", settings, 0o640), 0, 4242)
    lab.write("closed/file", settings, 0o644)
    os.chown(lab.directory / "closed", 0, 4242)
    os.chmod(lab.directory / "closed", 0o750)
    os.symlink("../closed/file", lab.directory / "groups/client2")
    lab.write("groups/client3", settings, 0o644)
    lab.write("connect", f"#!/bin/sh\n{command}\n", 0o755)
    host, client_host = lab.pair()
    lab.server(PENSTOCK, host, "script-security 2\nclient-connect connect\nuser nobody\n"
               "group nogroup", prefix=["setpriv", "--groups=4242"])
    assert verdict(lab, client_host, "client1") == "AUTH_FAILED"
    assert verdict(lab, client_host, "client2") == "AUTH_FAILED"
    assert "route 10.77.0.0" in verdict(lab, client_host, "client3")
