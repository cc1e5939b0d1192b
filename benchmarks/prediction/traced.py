"""Published models, run on the virtual GPU. Their samples are kept beside the data.

python -m benchmarks.prediction.traced DATA timm-4090|timm-5090|tracelens
"""

import ast
import collections
import csv
import gzip
import json
import pickle
import re
import sys
import warnings
import zlib
from pathlib import Path

import torch

from pytest_devperf import virtual_gpu
from pytest_devperf.counting.recorder import record
from pytest_devperf.devices import open_device
from pytest_devperf.prediction.host import host_time
from pytest_devperf.records.trace import Copy, Launch

from .samples import Sample

TIMM = "pytorch-image-models/results/benchmark-infer-amp-{}.csv"
DTYPES = {"c10::BFloat16": torch.bfloat16, "c10::Half": torch.half, "float": torch.float32}
DTYPES |= {"long int": torch.int64, "int": torch.int32, "bool": torch.bool}


def sample_of(name, real_us, work):
    events = record(work, open_device("cuda:0", 1)).trace.events
    launches = [each for each in events if isinstance(each, Launch) and not each.is_on_host]
    distinct = {each.work: each for each in launches if not isinstance(each, Copy)}
    counts = collections.Counter(each.work for each in launches)
    priced = [(launch, counts[work]) for work, launch in distinct.items()]
    return Sample(name, real_us, priced, sum(map(host_time, events)))


def timm_samples(data, files, every):
    """By model, image size, file and batch size. A family of models is kept out as a whole."""
    import timm

    # The tables don't name this option, but without it group norms would take twice their time.
    timm.layers.set_fast_norm()
    tables = {}
    for file in files:
        rows = csv.DictReader((data / TIMM.format(file)).read_text().splitlines())
        tables[file] = {(row["model"], int(row["infer_img_size"])): row for row in rows}
    samples = {}
    for name, size in tables[files[0]]:
        is_chosen = zlib.crc32(f"{name} {size}".encode()) % every == 0
        if not (is_chosen and all((name, size) in table for table in tables.values())):
            continue
        try:
            with torch.device("meta"):
                model = timm.create_model(name).eval()
            model.to_empty(device="cuda")
            for file, table in tables.items():
                row = table[name, size]
                key = name, size, file, int(row["infer_batch_size"])
                samples[key] = _inference(model, row, "nhwc" in file)
        except Exception as error:
            print(f"left out {name}: {error!s:.100}", file=sys.stderr)
    return samples


def _inference(model, row, is_channels_last):
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    size = int(row["infer_img_size"])
    shape = int(row["infer_batch_size"]), 3, size, size
    images = torch.empty(shape, device="cuda", memory_format=layout)
    model.to(memory_format=layout)

    def step():
        with torch.no_grad(), torch.autocast("cuda"):
            model(images)

    family = re.match("[a-z]+", row["model"].removeprefix("tf_"))[0]
    return sample_of(family, float(row["infer_step_time"]) * 1e3, step)


def tracelens_samples(data):
    """Each operator that has launched a kernel is run again, with its shapes and strides."""
    samples = {}
    for path in sorted(data.glob("TraceLens/tests/traces/h100/*.json.gz")):
        events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
        times = collections.defaultdict(float)
        for kernel in (each for each in events if each.get("cat") == "kernel"):
            times[kernel["args"].get("External id")] += kernel["dur"] + 1  # with its gap
        calls = collections.defaultdict(list)
        for each in events:
            if each.get("cat") == "cpu_op" and each["args"]["External id"] in times:
                calls[_call_of(each)].append(times[each["args"]["External id"]])
        for call, own in calls.items():
            try:
                sample = sample_of(repr(call), sum(own) / len(own), _replay(*call))
            except Exception as error:
                print(f"left out {call[0]}, {sum(own):.0f} us: {error!s:.80}", file=sys.stderr)
            else:
                samples[path.name, call, len(own)] = sample._replace(host_us=0)
    return samples


def _call_of(event):
    names = "Input type", "Input Dims", "Input Strides", "Concrete Inputs"
    return event["name"], json.dumps([event["args"][name] for name in names])


def _replay(name, inputs):
    given = [_argument(*each) for each in zip(*json.loads(inputs), strict=True)]
    if name == "aten::cudnn_convolution":
        source, weight, padding, *rest = given
        return lambda: torch.conv2d(source, weight, None, rest[0], padding, rest[1], rest[2])
    packet = getattr(torch.ops.aten, name.removeprefix("aten::"))
    for overload in (getattr(packet, each) for each in packet.overloads()):
        names = [each.name for each in overload._schema.arguments]
        if len(names) >= len(given):
            named = dict(zip(names, given, strict=False))
            named.pop("approximate", None)  # the profiler leaves strings out
            try:
                overload(**named)
            except (RuntimeError, TypeError):
                continue
            return lambda: overload(**named)
    raise ValueError("no overload takes its arguments")


def _argument(kind, shape, strides, text):
    if kind == "TensorList":
        pairs = zip(shape, strides, strict=True)
        return [_argument("c10::BFloat16", *pair, "") for pair in pairs]
    if kind in DTYPES and (shape or not text):
        return torch.empty_strided(shape, strides, dtype=DTYPES[kind], device="cuda")
    if kind == "double":
        return float(text or 1)
    return ast.literal_eval(text) if text else None


def main(data, name):
    warnings.simplefilter("ignore")
    if name == "tracelens":
        virtual_gpu.install("h100")
        samples = tracelens_samples(data)
    elif name == "timm-4090":
        virtual_gpu.install("rtx4090")
        virtual_gpu.allow_beyond_capacity(virtual_gpu.UNLIMITED)
        files = "nchw-pt240-cu124-rtx4090", "nhwc-pt240-cu124-rtx4090"
        samples = timm_samples(data, files, every=5)
    else:
        virtual_gpu.install("rtx5090")
        virtual_gpu.allow_beyond_capacity(virtual_gpu.UNLIMITED)
        samples = timm_samples(data, ["nchw-pt291-cu130-5090"], every=9)
    (data / f"{name}.pickle").write_bytes(pickle.dumps(samples))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
