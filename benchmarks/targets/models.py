"""What counting a public model costs, each in a process of its own."""

import re
import time

from .project import CASES, copy_cases, gate

GIB = 1 << 30


def run(folder):
    copy_cases(folder, "test_models.py")
    costs = folder / "costs.txt"
    for name in re.findall(r"def (test_\w+)", (CASES / "test_models.py").read_text()):
        start = time.perf_counter()
        chosen = f"test_models.py::{name}"
        cases = gate(folder, "h100", chosen, f"--devperf-keep={costs.name}", COSTS=costs.name)
        whole = time.perf_counter() - start
        for case in cases:
            if "counts" not in case:
                yield f"{name}: {case['verdict']}: {case['reason']}"
                continue
            counts = case["counts"]
            sent = "".join(f", {kind} ×{n['calls']}" for kind, n in counts["collectives"].items())
            yield (
                f"{case['id'].partition('::test_')[2]}: {case['verdict']}, "
                f"{counts['operators']:,} operators, {counts['flops'] / 1e12:.1f} TFLOP, "
                f"{case['total_memory_bytes'] / GIB:.2f} GiB{sent}"
            )
        yield f"  the case took {costs.read_text()}, and pytest {whole:.1f} s"
