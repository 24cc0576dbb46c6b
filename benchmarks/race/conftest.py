"""The table of ratios and quality that ends a race."""

import pytest

from catalogue import workloads
from catalogue.workload import OURS

_RESULTS = {}  # workload -> contender -> (best seconds, error)
_HEADER = ["Workload", "fastml", "Fastest peer", "Ratio", "Target", "Error: ours / peer's", "Note"]


@pytest.fixture
def results():
    return _RESULTS


def _duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _row(workload, measured):
    seconds, error = measured[OURS]
    target = f"{workload.target:g}x" if workload.target else ""
    notes = [f"{peer} not run" for peer in workload.peers if peer not in measured]
    peers = measured.keys() - {OURS}
    if not peers:
        return [workload.name, _duration(seconds), "", "", target, f"{error:.6g}", ", ".join(notes)]
    peer = min(peers, key=measured.get)
    peer_seconds, peer_error = measured[peer]
    ratio = peer_seconds / seconds
    if ratio < (workload.target or 0):
        notes.append("MISSED")
    if error > peer_error + workload.slack:
        notes.append("WORSE QUALITY")
    fastest, errors = f"{peer} {_duration(peer_seconds)}", f"{error:.6g} / {peer_error:.6g}"
    ratios = [f"{ratio:.1f}x", target]
    return [workload.name, _duration(seconds), fastest, *ratios, errors, ", ".join(notes)]


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    catalogue = workloads()
    rows = [_row(catalogue[name], times) for name, times in _RESULTS.items() if OURS in times]
    widths = [max(map(len, column)) for column in zip(_HEADER, *rows, strict=True)]
    terminalreporter.section("race")
    for row in [_HEADER, ["-" * width for width in widths], *rows]:
        terminalreporter.write_line(f"| {' | '.join(map(str.ljust, row, widths))} |")
