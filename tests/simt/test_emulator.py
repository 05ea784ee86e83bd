"""That the emulator finds faults."""

import pytest

from .. import simt

pytestmark = pytest.mark.emulated


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("missing barrier", "wrong result"),
        ("split warp", "deadlock"),
        ("default stream", "another device or stream"),
        ("too much shared memory", "invalid launch"),
    ],
)
def test_planted_faults_are_found(fault, report):
    library, reports = simt.load()[1], []
    for reverse in (False, True):
        library.simt_reverse(reverse)
        assert library.simt_try_fault(b"none") == b""
        reports.append(library.simt_try_fault(fault.encode()).decode())
    assert report in " ".join(reports)
