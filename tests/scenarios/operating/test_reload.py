"""What `penstockctl reload` changes under connected clients, and what it says about that."""

import re
import socket

from harness import PENSTOCK, STOCK, UdpStream, link, ping, wait_for, wait_reachable
from harness.daemon import READY
from harness.lab import SERVER_INNER

BRANCH = "route 10.60.0.0 255.255.0.0"


def reload(server, text, *options, check=True):
    server.config_file.write_text(text)
    return server.ctl("reload", *options, check=check)


def crash(server, *names):
    for name in names:
        before = server.kill_child(name)
        wait_for(lambda: server.children().get(name, before) != before
                 and server.status()["state"] == "running", f"a new {name} process")


def serves_metrics(host, port):
    with host.socket() as connection:
        connection.settimeout(10)
        if connection.connect_ex(("127.0.0.1", port)):
            return False
        connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        return b" 200 " in connection.recv(100)


def test_a_branch_is_added_and_taken_away_under_traffic(lab):
    host, (branch_host, other_host) = lab.switched(2)
    branch_host.ip("address add 10.60.0.1/16 dev lo")
    lab.write("ccd/DEFAULT", "")
    hosts = lab.write("hosts", "10.63.0.1 named.test\n")
    server = lab.server(PENSTOCK, host, """
        server-ipv6 fd00:8::/64
        client-config-dir ccd
        route 10.61.0.0 255.255.0.0
        max-clients 1
        verb 1
    """, mounts={"/etc/hosts": hosts})
    branch = lab.client(STOCK, branch_host)
    old = server.config_file.read_text()
    new = (old.replace("10.61.", "10.62.").replace("max-clients 1", "max-clients 2")
           .replace("verb 1", "verb 3")
           + f"{BRANCH}\nroute-ipv6 fd00:60::/64\nroute named.test\nmetrics 127.0.0.1 9176\n")
    lab.write("ccd/client1", f"i{BRANCH}\n")
    routes = host.routes(), host.routes(6)

    with UdpStream(branch_host, host, SERVER_INNER) as stream:
        stream.wait_more()
        preview = reload(server, new, "--dry-run").stdout.splitlines()
        changes = [f"+ {BRANCH}", "- route 10.61.0.0 255.255.0.0", "+ route 10.62.0.0 255.255.0.0",
                   "+ route named.test", "+ route-ipv6 fd00:60::/64", "- max-clients 1",
                   "+ max-clients 2", "- verb 1", "+ verb 3", "+ metrics 127.0.0.1 9176"]
        assert sorted(preview[:-3]) == sorted(changes)
        assert preview[-3] == "Iroutes would change (1):"
        assert preview[-2].startswith("  client1 192.0.2.2:")

        with host.socket() as taken:
            taken.bind(("127.0.0.1", 9177))
            taken.listen()
            for text, cause in [(new + "route 10.64.0.0 255.255.0.0 203.0.113.9\n", "10.64.0.0/16"),
                                (new + "route 10.64.0.0 255.255.0.0 net_gateway\n", "no default"),
                                (new.replace("9176", "9177"), "in use"),
                                (new.replace("server.key", "client1.key"), "match")]:
                result = reload(server, text, check=False)
                assert result.returncode == 1 and cause in result.stderr
        assert (host.routes(), host.routes(6)) == routes and not serves_metrics(host, 9176)
        assert not server.count("MULTI: Learn")

        done = reload(server, new).stdout.splitlines()
        assert done == [*preview[:-3], "Iroutes changed (1):", preview[-2], "Reloaded"]
        wait_reachable(host, "10.60.0.1")
        server.wait_log("MULTI: Learn: 10.60.0.0/16")  # of verb 3
        assert server.ctl("reload").stdout == "Reloaded\n"
        other = lab.client(STOCK, other_host, identity="client2")
        # The client in the second slot outlasts a limit of one, in new processes too.
        reload(server, new.replace("max-clients 2", "max-clients 1"))
        crash(server, "control")
    stream.assert_perfect()

    server.ctl("upgrade")
    assert {"10.60.0.0/16", "10.62.0.0/16", "10.63.0.1"} == set(host.routes()) - set(routes[0])
    assert "10.61.0.0/16" not in host.routes() and "fd00:60::/64" in host.routes(6)
    assert serves_metrics(host, 9176) and ping(host, "10.60.0.1") and ping(other_host, SERVER_INNER)
    third = lab.client(STOCK, other_host, identity="client3", wait=False)
    third.wait_log("The server is full")
    third.stop()

    lab.write("ccd/client1", "")
    lab.write("ccd/client2", "disable\n")
    assert "Would be disconnected (1):\n  client2 " in reload(server, old, "--dry-run").stdout
    lab.write("ccd/client2", "")
    assert "replaces its processes" in reload(
        server, old.replace("max-clients 1", "max-clients 3000")).stdout
    assert server.ctl("reload").stdout == "Reloaded\n"
    assert (host.routes(), host.routes(6)) == routes and not serves_metrics(host, 9176)
    assert ping(branch_host, SERVER_INNER) and branch.count(READY) == other.count(READY) == 1


def test_scripts_come_change_and_go(lab):
    host, (first_host, second_host) = lab.switched(2)
    notes = lab.write("notes", "")
    lab.write("note", '#!/bin/sh\necho "$1 $script_type $common_name $dev" >> notes\n', 0o755)
    lab.write("slow", "#!/bin/sh\necho slow >> notes\n"
              "until [ -e go ]; do sleep 0.05; done\n", 0o755)
    lab.write("password", "user\nword\n")
    server = lab.server(PENSTOCK, host)
    first = lab.client(STOCK, first_host)
    bare = server.config_file.read_text()
    scripts = bare + "script-security 2\n"

    assert '+ client-disconnect "./note a"' in reload(
        server, scripts + 'client-disconnect "./note a"\nclient-connect ./slow\n').stdout
    # A login that the old script goes on to accept has to meet the new one.
    second = lab.client(STOCK, second_host, identity="client2", wait=False)
    wait_for(lambda: "slow" in notes.read_text(), "the old script")
    reload(server, scripts + 'client-disconnect "./note b"\nclient-connect "./note b"\n')
    lab.write("go", "")
    second.wait_log("scripts have changed")
    assert not second.count(READY)
    wait_for(lambda: "b client-disconnect client2" in notes.read_text(), "the login's undoing")
    crash(server, "hooks", "control")
    server.ctl("upgrade")
    second.wait_ready()
    assert "b client-connect client2 tun0" in notes.read_text()
    assert first.count(READY) == 1
    server.ctl("kick", "--halt", "client1")  # it came before there was any script
    wait_for(lambda: "b client-disconnect client1 tun0" in notes.read_text(), "its last script")

    first.wait()
    reload(server, bare)
    wait_for(lambda: "hooks" not in server.children(), "the hooks process to end")
    server.ctl("upgrade")
    assert ping(second_host, SERVER_INNER) and second.count(READY) == 1

    # Nobody stays in who has shown no password.
    said = reload(server, scripts + "auth-user-pass-verify /bin/true via-file\n").stdout
    assert "Disconnected (1):\n  client2 " in said
    assert not server.status()["clients"]
    lab.client(STOCK, first_host, "auth-user-pass password")


def test_a_crash_in_the_reload_that_adds_passwords_leaves_nobody_in(lab):
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, "script-security 2")
    lab.client(STOCK, client_host)
    crash(server, "control")  # what it knows of the client has then been restored once
    assert ping(client_host, SERVER_INNER)

    control = server.children()["control"]
    server.deaths_expected += 1
    lab.start(host, "gdb", "-batch", "-nx", "-readnever", "-p", control,
              "-ex", "break reload_apply", "-ex", "continue", "-ex", "kill").wait_log("Breakpoint")
    said = reload(server, server.config_file.read_text()
                  + "\nauth-user-pass-verify /bin/false via-file\n", check=False).stderr
    assert "the new configuration is in force" in said
    wait_for(lambda: server.children().get("control", control) != control
             and server.status()["state"] == "running", "a new control process")
    assert not server.status()["clients"]
    assert not ping(client_host, SERVER_INNER)


def test_bypass_lines_come_and_go(lab):
    (host, client_host), lan = lab.pair(), lab.host("lan")
    link(host, "10.9.0.1/24", lan, "10.9.0.2/24", a_name="eth1", offloads=False)
    lan.ip("route add default via 10.9.0.1")
    host.forward()
    host.drop_forwarded("ip protocol icmp")  # so whatever gets through took the bypass
    server = lab.server(PENSTOCK, host, 'push "route 10.9.0.0 255.255.255.0"')
    client = lab.client(STOCK, client_host)
    without = server.config_file.read_text()

    for _ in range(2):
        reload(server, without + "bypass eth1 10.9.0.0/24\n")
        wait_reachable(client_host, "10.9.0.2")
        reload(server, without + "bypass eth1 10.9.0.128/25\n")
        assert not ping(client_host, "10.9.0.2", 1, timeout=0.2).received
    reload(server, without + "bypass eth1 10.9.0.0/24\n")
    crash(server, "dataplane")
    wait_reachable(client_host, "10.9.0.2")
    reload(server, without)
    with client_host.socket(kind=socket.SOCK_DGRAM) as receiver:
        host.drop_forwarded("ip protocol udp")
        receiver.bind((client.address(), 7000))
        with lan.socket(kind=socket.SOCK_DGRAM) as sender:
            sender.sendto(b"from the LAN", (client.address(), 7000))
        with host.socket(kind=socket.SOCK_DGRAM) as sender:
            sender.sendto(b"from the server", (client.address(), 7000))
        receiver.settimeout(10)
        assert receiver.recv(100) == b"from the server"


def test_it_says_who_is_sent_new_pushes_and_who_waits(lab):
    host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, host)
    new, old = lab.client(PENSTOCK, hosts[0]), lab.client(STOCK, hosts[1], identity="client2")
    text = server.config_file.read_text() + f'push "{BRANCH}"\n'

    def said(*arguments):
        return re.sub(r" 192\S+", "", reload(server, *arguments).stdout).splitlines()

    assert said(text, "--dry-run") == [
        f'+ push "{BRANCH}"', "Would be sent the new pushes (1):", "  client1",
        "New pushes would wait until they reconnect (1):", "  client2",
        "Dry run: nothing was changed"]
    assert ping(new.host, SERVER_INNER) and not new.count("PUSH_UPDATE")
    assert said(text) == [f'+ push "{BRANCH}"', "Sent the new pushes (1):", "  client1",
                          "New pushes wait until they reconnect (1):", "  client2", "Reloaded"]
    wait_for(lambda: "10.60.0.0/16" in new.host.routes(), "the pushed route")
    assert "10.60.0.0/16" not in old.host.routes()
    # No client takes a new timer while it is connected.
    assert said(text + 'push "inactive 900"\n')[1:] == [
        "New pushes wait until they reconnect (2):", "  client1", "  client2", "Reloaded"]
    assert new.count("Peer Connection Initiated") == old.count("Peer Connection Initiated") == 1
