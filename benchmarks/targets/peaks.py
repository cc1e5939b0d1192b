"""Peaks on the virtual A100, against `max_memory_allocated` on a real one."""

from .project import copy_cases, gate

# MiB, from benchmark/data/all_benchmark_data.csv in github.com/linkedin/Liger-Kernel.
PUBLISHED = {
    "cross_entropy": (10240.13, 20480.13, 40960.13),
    "linear_cross_entropy": (9162.31, 15302.38, 27582.5),
    "layer_norm": (320.16, 640.28, 1280.53),
    "rms_norm": (640.10, 1280.20, 2560.38),
    "swiglu": (1992.25, 3452.25, 6372.25),
    "geglu": (3452.25, 6372.25, 12212.25),
}


def run(folder):
    copy_cases(folder, "test_peaks.py")
    cases = gate(folder, "a100")
    errors = []
    for name, figures in PUBLISHED.items():
        own = [case for case in cases if f"::test_{name}[" in case["id"]]
        peaks = [case["total_memory_bytes"] / 2**20 for case in own]
        shares = [peak / real - 1 for peak, real in zip(peaks, figures, strict=True)]
        errors += shares
        yield f"{name}: " + ", ".join(f"{share:+.2%}" for share in shares)
    yield f"the largest error in {len(errors)} is {max(errors, key=abs):+.2%}"
