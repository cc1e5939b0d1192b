"""Published memory bandwidths, shown beside the measured limit. They never decide a verdict."""

import re

_SHEETS = "ByteMLPerf's vendor sheets, github.com/bytedance/xpu-perf"
_MODAL = "modal.com/gpu-glossary/perf/memory-bandwidth"
_RACKMOUNT = "knowledgebase.rackmountnts.com/blog/gpu-memory-bandwidth-guide"

# A pattern for the name that torch reports, GB/s, and where the figure is published.
_PEAKS = [
    (r"\bT4\b", 320, _SHEETS),
    (r"\bA10\b", 600.2, _SHEETS),
    (r"\bA30\b", 933.1, _SHEETS),
    (r"A100 80GB PCIe", 1935, _SHEETS),
    (r"A100-SXM4-80GB", 2039, _SHEETS),
    (r"H100 PCIe", 2039, _SHEETS),
    (r"H100 80GB HBM3", 3350, _SHEETS),
    (r"\bH200\b", 4800, _RACKMOUNT),
    (r"\bB200\b", 8000, _MODAL),
    (r"\bL4\b", 300, _RACKMOUNT),
    (r"\bL40S\b", 864, _RACKMOUNT),
    (r"\bMI300X\b", 5300, _RACKMOUNT),
]


def published_peak(name: str) -> tuple[float, str] | None:
    """GB/s and its source. A slice of a card has no such figure."""
    matches = ((gbps, source) for pattern, gbps, source in _PEAKS if re.search(pattern, name))
    return None if "MIG" in name else next(matches, None)
