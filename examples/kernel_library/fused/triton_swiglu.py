import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": size}) for size in (256, 1024, 4096)], key=["count"])
@triton.jit
def _swiglu(gate, up, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    x = tl.load(gate + offsets, inside).to(tl.float32)
    tl.store(out + offsets, x * tl.sigmoid(x) * tl.load(up + offsets, inside), inside)


def triton_swiglu(gate, up):
    out, count = torch.empty_like(gate), gate.numel()
    _swiglu[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](gate, up, out, count)
    return out
