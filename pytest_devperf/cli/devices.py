"""Print the devices, with their properties and measured limits."""

import argparse
import json
from typing import Any

from ..errors import InputError, blaming
from ..records.codec import encode
from ..units import format_size, parse_count


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="all", metavar="LIST", help="as --devperf-device")
    parser.add_argument("--threads", default="1", metavar="N", help="CPU threads; default: 1")
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")


def run(options: argparse.Namespace) -> int:
    import pytest

    from ..devices import select_devices
    from ..plugin import hookspecs
    from ..plugin.runtime.runtime import register_device_types

    plugins = pytest.PytestPluginManager()  # vendors' packages are pytest plugins
    plugins.add_hookspecs(hookspecs)
    plugins.load_setuptools_entrypoints("pytest11")
    try:
        register_device_types(plugins.hook)
    except pytest.UsageError as error:
        raise InputError(str(error)) from None
    with blaming("--threads"):
        threads = parse_count(options.threads)
    with blaming("--device"):
        names = select_devices(options.device)
    devices = [_described(name, threads) for name in names]
    print(json.dumps(devices, indent=2) if options.json else "\n\n".join(map(_table, devices)))
    return 0


def _described(name: str, threads: int) -> dict[str, Any]:
    from ..calls.global_state import threads_set
    from ..devices import device_class, open_device
    from ..devices.published import published_peak
    from ..timing.peaks import host_link_peak, memory_peak

    device = open_device(name, threads)
    gbps, source = published_peak(device.name) or (None, None)
    described = {"device": name, "device_class": device_class(device)}
    with threads_set(threads), device.selected():
        described |= encode(device.properties()) | {"memory_limit_gbps": memory_peak(device).gbps}
        published = {"published_gbps": gbps, "published_by": source}
        return {**described, **published, "host_link_gbps": host_link_peak(device).gbps}


def _table(device: dict[str, Any]) -> str:
    caches = ", ".join(f"{name} {format_size(n)}" for name, n in device["cache_bytes"].items())
    memory = format_size(device["memory_bytes"]) if device["memory_bytes"] else None
    shown = device | {"cache_bytes": caches or None, "memory_bytes": memory}
    labels = {key: key.removesuffix("_bytes").replace("_gbps", " (GB/s)") for key in shown}
    rows = ((labels[key].replace("_", " "), value) for key, value in shown.items())
    return "\n".join(f"{label:<31} {value}" for label, value in rows if value is not None)
