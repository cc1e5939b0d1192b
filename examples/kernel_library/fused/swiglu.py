import torch


def eager_swiglu(gate, up):
    return gate * (1 / (1 + torch.exp(-gate))) * up


def fused_swiglu(gate, up):
    """One temporary in place of six. It is for inference only."""
    return torch.nn.functional.silu(gate).mul_(up)


class SwiGLU(torch.autograd.Function):
    """Saves only its inputs, and computes the activation again in the backward pass."""

    @staticmethod
    def forward(context, gate, up):
        context.save_for_backward(gate, up)
        return fused_swiglu(gate, up)

    @staticmethod
    def backward(context, gradient):
        gate, up = context.saved_tensors
        of_gate = torch.ops.aten.silu_backward(gradient * up, gate)
        return of_gate, fused_swiglu(gate, gradient)


def swiglu(gate, up):
    return SwiGLU.apply(gate, up)


compiled_swiglu = torch.compile(eager_swiglu)
