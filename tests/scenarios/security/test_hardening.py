"""What stands between a bug and the keys: how the programs are built, and hidden memory."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import PENSTOCK, program
from harness.daemon import not_root
from harness.memory import is_sanitized

NOBODY = 65534


@pytest.mark.parametrize("name", ["penstock", "penstock-control", "penstock-dataplane",
                                  "penstock-hooks", "penstock-dns", "penstockctl"])
def test_the_build_is_hardened(name):
    elf = subprocess.run(["readelf", "--wide", "--segments", "--dynamic", "--dyn-syms",
                          program(name)], check=True, capture_output=True, text=True).stdout
    assert re.search(r"FLAGS_1.*NOW PIE", elf) and "GNU_RELRO" in elf and "TEXTREL" not in elf
    assert re.search(r"GNU_STACK.* RW ", elf) and " RWE " not in elf
    assert "__stack_chk_fail" in elf
    assert re.search(r"__\w+printf_chk", elf) or re.search(r"__\w+san_", elf)


def test_no_process_can_leave_a_core_dump_or_be_read_by_its_user(lab):
    server = lab.server(PENSTOCK, lab.pair()[0], "user nobody\nscript-security 2\nup /bin/true",
                        prefix=["prlimit", "--core=unlimited"])
    children = server.children()
    assert set(children) == {"control", "dataplane", "hooks"}
    for pid in (server.pid, *children.values()):
        assert re.search(r"Max core file size\s+0\s", Path(f"/proc/{pid}/limits").read_text())
    if is_sanitized(server.pid):
        pytest.skip("a sanitizer needs to trace its process")

    # The limit does not stop a dump into a pipe. Not being dumpable does, and gives root the files.
    for pid in (children["control"], children["dataplane"]):
        assert re.search(rf"Uid:\s+{NOBODY}", Path(f"/proc/{pid}/status").read_text())
        assert Path(f"/proc/{pid}/mem").stat().st_uid == 0


def test_a_daemon_that_is_not_root_hides_every_process_from_its_user(lab):
    server = lab.server(PENSTOCK, lab.pair()[0], "script-security 2\nup /bin/true",
                        prefix=not_root(12348))
    if is_sanitized(server.pid):
        pytest.skip("a sanitizer needs to trace its process")
    owners = {name: Path(f"/proc/{pid}/mem").stat().st_uid
              for name, pid in {"supervisor": server.pid, **server.children()}.items()}
    assert owners == {"supervisor": 0, "control": 0, "dataplane": 0, "hooks": 0}
