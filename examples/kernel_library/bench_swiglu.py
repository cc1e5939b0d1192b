"""An ordinary Triton benchmark. `pytest --devperf-script=bench_swiglu.py` gates it as it stands."""

import torch
import triton
from fused.swiglu import eager_swiglu, fused_swiglu

DEVICE = triton.runtime.driver.active.get_active_torch_device()
PROVIDERS = {"eager": eager_swiglu, "fused": fused_swiglu}
if DEVICE.type == "cuda":
    from fused.triton_swiglu import triton_swiglu

    PROVIDERS["triton"] = triton_swiglu


@triton.testing.perf_report(
    triton.testing.Benchmark(
        x_names=["rows"],
        x_vals=[64, 256, 1024],
        line_arg="provider",
        line_vals=list(PROVIDERS),
        line_names=list(PROVIDERS),
        ylabel="GB/s",
        plot_name="swiglu",
        args={"columns": 2048},
    )
)
def benchmark(rows, columns, provider):
    gate, up = (torch.randn(rows, columns, device=DEVICE) for _ in range(2))
    kernel = PROVIDERS[provider]
    times = triton.testing.do_bench(lambda: kernel(gate, up), quantiles=[0.5, 0.8, 0.2])
    return tuple(3 * gate.nbytes / milliseconds / 1e6 for milliseconds in times)


if __name__ == "__main__":
    benchmark.run(print_data=True, save_path=".")
