"""Predictions for steps on 8 to 512 GPUs, beside the speeds that LLM Foundry has published.

    python -m benchmarks.prediction.steps DATA

DATA holds github.com/mosaicml/llm-foundry at 8c8dd48 (Apache-2.0). The script that is run has the
shapes of its models, and is not its code. It steps after each batch, where a published step may add
up several. It also has a newer attention kernel, which matters most for long sequences.
"""

import sys
import tempfile
import zlib
from pathlib import Path

from ..targets.project import copy_cases, gate
from .fitting import error_line

TABLES = "llm-foundry/scripts/train/benchmarking/README.md"
TARGETS = {"h100_80gb": "h100", "a100_80gb": "a100", "a100_40gb": "a100_40"}
SHORT = 4096
EVERY = 8  # a hash picks one row in so many, and other rows gave the estimate of `sustained`


def rows_of(text):
    titles = []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.strip("| ").split("|")]
        if cells[0] == "Model":
            titles = cells
        elif len(cells) == len(titles) and zlib.crc32(line.encode()) % EVERY == 1:
            row = dict(zip(titles, cells, strict=True))
            if "bf16" in row["Precision"] and row["Model"] not in ("125m", "350m"):
                yield row


def predicted_speed(folder, row):
    """In tokens a second, on each GPU."""
    length = int(row["SeqLen (T)"])
    batch = int(row["MicroBatchSize"])
    recomputes = row["Activation Checkpointing"] == "True"
    reshards = row["Sharding Strategy"] == "FULL_SHARD"
    [case] = gate(
        folder,
        TARGETS[row["GPU"]],
        "--devperf-script=mpt.py",
        "--devperf-script-step=2",
        f"--devperf-script-group={row['# GPUs']}",
        f"--devperf-script-args={row['Model']} {length} {batch} {recomputes:d} {reshards:d}",
    )
    return length * batch / case["predicted"]["time_us"] * 1e6


def main(data, folder):
    copy_cases(folder, "mpt.py")
    ratios = []
    short = []
    for row in rows_of((data / TABLES).read_text()):
        ratios.append(float(row["Throughput (T/s/GPU)"]) / predicted_speed(folder, row))
        name = f"{row['Model']} at {row['SeqLen (T)']} on {row['# GPUs']} of {row['GPU']}"
        print(f"{name}: {ratios[-1] - 1:+.1%}", flush=True)
        if int(row["SeqLen (T)"]) <= SHORT:
            short.append(ratios[-1])
    print(f"all: {error_line(ratios)}")
    print(f"up to {SHORT} tokens: {error_line(short)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
