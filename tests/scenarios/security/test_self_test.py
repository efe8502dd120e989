"""A copy of intel-ipsec-mb in which one known answer is wrong, so that its self-test fails."""

import hashlib
import re
import subprocess
from pathlib import Path

from harness import PENSTOCK, program

KNOWN_ANSWER = hashlib.sha256(b"abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq").digest()


def test_a_failed_self_test_stops_the_start(lab):
    linked = subprocess.check_output(["ldd", program("penstock-dataplane")], text=True)
    library = Path(re.search(r"libIPSec_MB\S* => (\S+)", linked)[1])
    code = library.read_bytes()
    assert KNOWN_ANSWER in code
    (lab.directory / library.name).write_bytes(code.replace(KNOWN_ANSWER, KNOWN_ANSWER[::-1]))

    host = lab.host("server")
    server = lab.server(PENSTOCK, host, wait=False, env={"LD_LIBRARY_PATH": str(lab.directory)})
    server.deaths_expected = 1
    assert server.wait() != 0
    assert "intel-ipsec-mb failed its self-test" in server.log()
    assert host.devices() == ["lo"]
