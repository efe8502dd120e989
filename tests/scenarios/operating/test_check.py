"""`penstockctl check` predicts the start. check_more.py starts the daemon on the same files."""

import os
import subprocess

import pytest

from harness import PENSTOCK, STOCK
from harness.faults import FAULTS, PLUGIN, SOUND, check, site


def test_check_names_each_fault(lab):
    host, _ = site(lab)
    for fault in FAULTS:
        here = check(lab, host, fault.lines)
        errors = [line for line in here.stderr.splitlines() if line.startswith("error: ")]
        assert here.returncode == 1 and any(fault.cause in line for line in errors), (fault, here)
        elsewhere = check(lab, host, fault.lines, "--elsewhere")
        assert elsewhere.returncode == (not fault.of_host), (fault, elsewhere)
        assert fault.cause in elsewhere.stderr
    assert not (lab.directory / "ran").exists() and "tun0" not in host.devices()


def test_check_passes_what_only_looks_like_a_fault(lab):
    host, _ = site(lab)
    for lines, warning in SOUND:
        result = check(lab, host, lines)
        assert result.returncode == 0, (lines, result)
        assert warning in result.stderr if warning else "0 errors, 0 warnings" in result.stdout, (
            lines, result)


def test_check_runs_no_code_that_the_file_names(lab):
    host, _ = lab.pair()
    marker, ran = lab.directory / "marker.so", lab.directory / "ran"
    lab.write("marker.c", PLUGIN.replace('"ran"', f'"{ran}"'))
    for options in ("-o marker.so", "-o foreign.so", f"-o audit.so -Wl,--audit={marker}",
                    f"-o depaudit.so -Wl,--depaudit={marker}"):
        subprocess.run(["cc", "-shared", "-fPIC", "marker.c", *options.split()],
                       cwd=lab.directory, check=True)
    os.chown(lab.directory / "foreign.so", 65534, 65534)
    for line, warning in [("plugin ./audit.so", "its audit library"),
                          ("plugin ./depaudit.so", "its audit library"),
                          ("pkcs11-providers ./audit.so", "its audit library"),
                          ("plugin ./foreign.so", "another user can change it"),
                          (f"providers default {marker}", f"would run {marker}")]:
        result = check(lab, host, line)
        assert not ran.exists(), line
        assert result.returncode == 0 and warning in result.stderr, result


def test_check_without_privilege_still_reads_dates(lab):
    host, _ = site(lab)
    result = check(lab, host, "crl-verify keys/crl-old.pem\ncert keys/old-server.crt\n"
                   "port 443\nproto tcp", user="nobody")
    assert result.returncode == 1 and "server.key: not checked" in result.stderr
    assert "revocation list of CN=ca expired" in result.stderr
    assert "certificate of CN=old-server expired" in result.stderr
    assert "warning: port: TCP port 443 is in use, and only root" in result.stderr


@pytest.mark.parametrize("kind", [STOCK, PENSTOCK], ids=["stock", "penstock"])
def test_the_daemon_that_is_to_be_replaced_is_no_fault(lab, kind):
    host, _ = lab.pair()
    lines = "dev tun7\nmanagement 127.0.0.1 7505 password"
    lab.write("password", "word\n", 0o600)
    server = lab.server(kind, host, lines)
    assert "0 errors, 0 warnings" in check(lab, host, lines, name=server.config_file.name).stdout
    other = check(lab, host, lines)
    assert other.returncode == 0 and other.stderr.count("on another file, which must stop") == 3
