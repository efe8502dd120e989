"""PUSH_UPDATE and pushed name servers, against OpenVPN 2.7 in both roles.

scripts/interop prepares and runs these. The file's name keeps it out of the ordinary run.
"""

import pytest

from harness import PENSTOCK, Roles
from harness.releases import in_release
from harness.updates import Updates, change_routes_and_device, reconnect_for_what_cannot_be_taken


@pytest.fixture(params=["as-server", "as-client"])
def roles(lab, request):
    other = in_release(lab, "sid")
    return Roles(PENSTOCK, other) if request.param == "as-server" else Roles(other, PENSTOCK)


def test_push_update(lab, roles):
    updates = Updates(lab, roles)
    change_routes_and_device(updates)
    reconnect_for_what_cannot_be_taken(updates)
