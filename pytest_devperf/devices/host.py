"""Facts about the host's processor and memory."""

import contextlib
import functools
import os
import platform
import subprocess
import sys
from pathlib import Path

from ..units import GIB, parse_size

_CPUS = Path("/sys/devices/system/cpu")
_CGROUPS = Path("/sys/fs/cgroup")


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _fields(text: str, separator: str | None = ":") -> dict[str, str]:
    """The first value of each key in `key: value` lines."""
    pairs = (line.split(separator, 1) for line in reversed(text.splitlines()))
    return {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}


def _sysctl(name: str) -> str:
    if sys.platform != "darwin":
        return ""
    return subprocess.run(["sysctl", "-n", name], capture_output=True, text=True).stdout.strip()


@functools.cache
def _cpuinfo() -> dict[str, str]:
    return _fields(_read(Path("/proc/cpuinfo")).partition("\n\n")[0])


@functools.cache
def cpu_model() -> str:
    known = _cpuinfo().get("model name") or _sysctl("machdep.cpu.brand_string")
    return known or platform.processor() or platform.machine()


def cpu_generation() -> str:
    """Virtual machines give whole product lines one model name; these numbers tell them apart."""
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    return ".".join(_cpuinfo()[key] for key in keys if key in _cpuinfo())


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def physical_cores() -> int:
    """Of the usable ones, without their sibling threads."""
    siblings = {_read(_CPUS / f"cpu{n}/topology/thread_siblings_list") or n for n in usable_cores()}
    return len(siblings)


def core_budget() -> int:
    """How many cores this process can keep busy: a container's quota may be below its mask."""
    quotas = [_read(folder / "cpu.max").split() for folder in _own_cgroups()]
    quotas.append([_read(_CGROUPS / f"cpu/cpu.cfs_{name}_us") for name in ("quota", "period")])
    limits = (int(q[0]) // int(q[1]) for q in quotas if len(q) == 2 and all(map(str.isdigit, q)))
    return max(1, min([len(usable_cores()), *limits]))


def _own_cgroups() -> list[Path]:
    own = _CGROUPS / _read(Path("/proc/self/cgroup")).rpartition("::")[2].lstrip("/")
    return [folder for folder in (own, *own.parents) if folder.is_relative_to(_CGROUPS)]


def governor() -> str:
    """The policy that sets the first core's clock, where the system has one."""
    return _read(_CPUS / "cpu0/cpufreq/scaling_governor")


def is_virtual() -> bool:
    return "hypervisor" in _cpuinfo().get("flags", "").split()


@functools.cache
def cache_sizes() -> dict[int, int]:
    """The size of the data cache at each level, where the system reports it."""
    sizes = {}
    for cache in _CPUS.glob("cpu0/cache/index*"):
        if _read(cache / "type") != "Instruction":
            with contextlib.suppress(ValueError):
                sizes[int(_read(cache / "level"))] = parse_size(_read(cache / "size"))
    for level in (2, 3):
        # On Apple silicon the plain name gives the slow cores' cache.
        size = _sysctl(f"hw.perflevel0.l{level}cachesize") or _sysctl(f"hw.l{level}cachesize")
        with contextlib.suppress(ValueError):
            sizes[level] = parse_size(size)
    return sizes


def alike_cores() -> list[int]:
    """The usable cores that share a cache and a top speed with the first."""

    def kind(core: int) -> tuple[str, str]:
        folder = _CPUS / f"cpu{core}"
        return _read(folder / "cache/index3/shared_cpu_list"), _read(folder / "cpu_capacity")

    cores = usable_cores()
    return [core for core in cores if kind(core) == kind(cores[0])]


def seconds_without_a_core() -> float:
    """How long this thread has been ready to run while others ran. Only Linux reports it."""
    fields = _read(Path("/proc/thread-self/schedstat")).split()
    return int(fields[1]) / 1e9 if fields else 0.0


def has_ready_thread(prefix: str) -> bool:
    """Whether a thread of ours with such a name runs, or waits for a core. Only Linux tells."""
    states = map(_read, Path("/proc/self/task").glob("*/stat"))
    return any(f" ({prefix}" in each and each.rpartition(") ")[2][:1] == "R" for each in states)


def free_memory() -> int:
    """What this process can still allocate without being killed for it."""
    return max(0, min(_system_memory(), *_container_memory(), *_address_space()))


def _system_memory() -> int:
    available = _fields(_read(Path("/proc/meminfo"))).get("MemAvailable")
    if available:
        return int(available.split()[0]) * 1024
    return (total_memory() or 8 * GIB) // 2  # a guess, where the system reports no free memory


def total_memory() -> int | None:
    known = hasattr(os, "sysconf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if known else None


def _container_memory() -> list[int]:
    places = [(folder, "memory.max", "memory.current") for folder in _own_cgroups()]
    places.append((_CGROUPS / "memory", "memory.limit_in_bytes", "memory.usage_in_bytes"))
    room = [sys.maxsize]
    for folder, limit_file, usage_file in places:
        limit = _read(folder / limit_file)
        usage = _read(folder / usage_file)
        if limit.isdigit() and usage.isdigit():
            reclaimable = _fields(_read(folder / "memory.stat"), None).get("inactive_file", "0")
            room.append(int(limit) - int(usage) + int(reclaimable))
    return room


def _address_space() -> list[int]:
    if sys.platform != "linux":
        return []
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    used = int(_read(Path("/proc/self/statm")).split()[0]) * resource.getpagesize()
    return [] if limit == resource.RLIM_INFINITY else [limit - used]
