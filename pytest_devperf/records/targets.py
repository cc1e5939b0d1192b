"""The GPUs that can be targets. Each is one record, with the source of its figures."""

import re
from dataclasses import dataclass, field

from ..errors import InputError
from ..units import KIB, MIB

CPU = "cpu"  # the one target that is no GPU

_CONTEXT_PER_THREAD = 2 * KIB  # the context keeps a stack for each thread that can run at once
_WORKSPACES = 64 * MIB  # cuBLAS has one for the forward pass, and one for the backward pass


@dataclass(frozen=True, kw_only=True)
class Target:
    """A GPU, as far as counting, predicting and compiling for it need to know."""

    name: str  # as in --devperf-target
    model: str  # what `torch.cuda.get_device_name()` returns
    capability: tuple[int, int]
    memory_bytes: int
    bandwidth_gbps: float
    tflops: dict[str, float]  # dense, by dtype. One that is missing counts as float32
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for
    source: str
    threads_per_multiprocessor: int = 2048
    cache_bytes: int = 32 * MIB
    amd_architecture: str = ""  # such as gfx942
    # Each link's rate is for one GPU and one direction. The defaults are those of PCIe 4.0.
    host_link_gbps: float = 32
    link_gbps: float = 25  # to the other GPUs of its node
    network_gbps: float = 12.5  # to other nodes
    gpus_per_node: int = 8
    constants: dict[str, float] = field(default_factory=dict)  # in place of the model's own

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name) or self.name == CPU:
            raise InputError(f"{self.name!r} can't name a target; use small letters and digits")
        if "float32" not in self.tflops:
            raise InputError(f"the target {self.name} needs a rate for float32 in tflops")
        sizes = self.memory_bytes, self.bandwidth_gbps, self.multiprocessors, self.shared_bytes
        links = self.host_link_gbps, self.link_gbps, self.network_gbps, self.gpus_per_node
        if min(*sizes, *links, *self.tflops.values(), *self.constants.values()) <= 0:
            raise InputError(f"the sizes and rates of the target {self.name} must be above 0")

    @property
    def usable_bytes(self) -> int:
        """What is left for tensors, beside the context and the libraries' usual workspaces.

        That fits public reports of 0.4 to 0.6 GiB, on GPUs with 128 to 170 multiprocessors.
        """
        threads = self.multiprocessors * self.threads_per_multiprocessor
        return max(self.memory_bytes - threads * _CONTEXT_PER_THREAD - _WORKSPACES, 0)

    @property
    def warp_size(self) -> int:
        return 64 if self.amd_architecture else 32


def _rates(
    float32: float, tfloat32: float, half: float, byte: float, float64: float
) -> dict[str, float]:
    rates = {"float64": float64, "float32": float32, "tfloat32": tfloat32}
    rates |= dict.fromkeys(("float16", "bfloat16"), half)
    return rates | dict.fromkeys(("int8", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"), byte)


# The memory is torch's `total_memory`, from public bug reports. It moves a little with the driver.
# That of the A10 and the L4 is what the driver's own tool shows, less what the others keep back.
# The links are those of the makers' own nodes, which have a network card for each GPU.
_NVIDIA = "NVIDIA's {} data sheet, and the compute capabilities in the CUDA programming guide"
_ALL = (
    Target(
        name="t4",
        model="Tesla T4",
        capability=(7, 5),
        memory_bytes=15095 * MIB,
        bandwidth_gbps=320,
        tflops={"float64": 0.25, "float32": 8.1, "float16": 65, "int8": 130},
        multiprocessors=40,
        shared_bytes=64 * KIB,
        threads_per_multiprocessor=1024,
        cache_bytes=4 * MIB,
        host_link_gbps=16,
        link_gbps=12,
        source=_NVIDIA.format("T4"),
    ),
    Target(
        name="a10",
        model="NVIDIA A10",
        capability=(8, 6),
        memory_bytes=22590 * MIB,
        bandwidth_gbps=600,
        tflops=_rates(31.2, 62.5, 125, 250, 0.5),
        multiprocessors=72,
        shared_bytes=99 * KIB,
        threads_per_multiprocessor=1536,
        cache_bytes=6 * MIB,
        source=_NVIDIA.format("A10"),
    ),
    Target(
        name="l4",
        model="NVIDIA L4",
        capability=(8, 9),
        memory_bytes=22574 * MIB,
        bandwidth_gbps=300,
        tflops=_rates(30.3, 60, 121, 242, 0.5),
        multiprocessors=58,
        shared_bytes=99 * KIB,
        threads_per_multiprocessor=1536,
        cache_bytes=48 * MIB,
        source=_NVIDIA.format("L4"),
    ),
    Target(
        name="l40s",
        model="NVIDIA L40S",
        capability=(8, 9),
        memory_bytes=45496 * MIB,
        bandwidth_gbps=864,
        tflops=_rates(91.6, 183, 362, 733, 1.4),
        multiprocessors=142,
        shared_bytes=99 * KIB,
        threads_per_multiprocessor=1536,
        cache_bytes=96 * MIB,
        source=_NVIDIA.format("L40S"),
    ),
    Target(
        name="rtx4090",
        model="NVIDIA GeForce RTX 4090",
        capability=(8, 9),
        memory_bytes=24210 * MIB,
        bandwidth_gbps=1008,
        tflops=_rates(82.6, 82.6, 165, 330, 1.3),
        multiprocessors=128,
        shared_bytes=99 * KIB,
        threads_per_multiprocessor=1536,
        cache_bytes=72 * MIB,
        source="NVIDIA's Ada architecture white paper, and the CUDA programming guide",
    ),
    Target(
        name="rtx5090",
        model="NVIDIA GeForce RTX 5090",
        capability=(12, 0),
        memory_bytes=32120 * MIB,
        bandwidth_gbps=1792,
        tflops=_rates(104.8, 104.8, 209.5, 419, 1.6) | {"float4_e2m1fn_x2": 1676},
        multiprocessors=170,
        shared_bytes=99 * KIB,
        threads_per_multiprocessor=1536,
        cache_bytes=96 * MIB,
        host_link_gbps=64,
        link_gbps=50,
        source="NVIDIA's RTX Blackwell architecture white paper, and the CUDA programming guide",
    ),
    Target(
        name="a100_40",
        model="NVIDIA A100-SXM4-40GB",
        capability=(8, 0),
        memory_bytes=40536 * MIB,
        bandwidth_gbps=1555,
        tflops=_rates(19.5, 156, 312, 624, 19.5),
        multiprocessors=108,
        shared_bytes=163 * KIB,
        cache_bytes=40 * MIB,
        link_gbps=300,
        network_gbps=25,
        source=_NVIDIA.format("A100"),
    ),
    Target(
        name="a100",
        model="NVIDIA A100-SXM4-80GB",
        capability=(8, 0),
        memory_bytes=84_990_623_744,
        bandwidth_gbps=2039,
        tflops=_rates(19.5, 156, 312, 624, 19.5),
        multiprocessors=108,
        shared_bytes=163 * KIB,
        cache_bytes=40 * MIB,
        link_gbps=300,
        network_gbps=25,
        source=_NVIDIA.format("A100"),
    ),
    Target(
        name="h100",
        model="NVIDIA H100 80GB HBM3",
        capability=(9, 0),
        memory_bytes=81089 * MIB,
        bandwidth_gbps=3350,
        tflops=_rates(67, 495, 989, 1979, 67),
        multiprocessors=132,
        shared_bytes=227 * KIB,
        cache_bytes=50 * MIB,
        host_link_gbps=64,
        link_gbps=450,
        network_gbps=50,
        source=_NVIDIA.format("H100 SXM"),
    ),
    Target(
        name="h200",
        model="NVIDIA H200",
        capability=(9, 0),
        memory_bytes=143156 * MIB,
        bandwidth_gbps=4800,
        tflops=_rates(67, 495, 989, 1979, 67),
        multiprocessors=132,
        shared_bytes=227 * KIB,
        cache_bytes=50 * MIB,
        host_link_gbps=64,
        link_gbps=450,
        network_gbps=50,
        source=_NVIDIA.format("H200 SXM"),
    ),
    Target(
        name="b200",
        model="NVIDIA B200",
        capability=(10, 0),
        memory_bytes=182631 * MIB,
        bandwidth_gbps=8000,
        tflops=_rates(75, 1100, 2250, 4500, 37) | {"float4_e2m1fn_x2": 9000},
        multiprocessors=148,
        shared_bytes=227 * KIB,
        cache_bytes=126 * MIB,
        host_link_gbps=64,
        link_gbps=900,
        network_gbps=50,
        source=_NVIDIA.format("HGX B200"),
    ),
    Target(
        name="mi300x",
        model="AMD Instinct MI300X",
        capability=(9, 4),
        memory_bytes=196592 * MIB,
        bandwidth_gbps=5300,
        tflops=_rates(163.4, 653.7, 1307, 2615, 163.4),
        multiprocessors=304,
        shared_bytes=64 * KIB,
        cache_bytes=4 * MIB,
        amd_architecture="gfx942",
        host_link_gbps=64,
        link_gbps=448,
        network_gbps=50,
        source="AMD's Instinct MI300X data sheet, and the GPU specifications in ROCm's manual",
    ),
)
TARGETS = {target.name: target for target in _ALL}
