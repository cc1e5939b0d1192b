"""Expressions with how often each makes the host wait for a GPU."""

import torch
import torch.nn.functional as F

WAITS = {
    "s.item()": 1,
    "float(s)": 1,
    "bool(s > 0)": 1,
    "v.tolist()": 1,
    "x.cpu()": 1,
    "x.cpu().numpy()": 1,
    "[each.item() for each in v[:3].cpu()]": 1,
    "[each.item() for each in v[:3]]": 3,
    "x.to('cpu')": 1,
    "x.to('cpu', non_blocking=True)": 0,
    "x.to(x.device)": 0,
    "x.to(torch.float64)": 0,
    "x.cpu().to(x.device)": 2,
    "torch.tensor([1, 2], device=x.device)": 1,
    "torch.tensor([1, 2]).to(x.device)": 1,
    "torch.tensor([1, 2]).sum().item()": 0,
    "x.new_tensor([1.0])": 1,
    "x * torch.tensor(2.0)": 0,
    "torch.full((), 1.0, device=x.device)": 0,
    "x.nonzero()": 1,
    "torch.where(mask)": 1,
    "torch.where(mask, x, 0.0)": 0,
    "x[mask]": 1,
    "x[:, mask[0]]": 1,
    "x[index]": 0,
    "x[: index[0]]": 1,
    "x.masked_select(mask)": 1,
    "x.masked_fill(mask, 0)": 0,
    "x.clone().__setitem__(mask, 0)": 0,
    "x.clone().__setitem__(mask[0], v)": 1,
    "index.unique()": 1,
    "torch.equal(x, x + 0)": 1,
    "torch.allclose(x, x)": 1,
    "v[:16].repeat_interleave(index)": 2,
    "v.repeat_interleave(2)": 0,
    "index.bincount()": 2,
    "F.one_hot(index, 64)": 0,
    "torch.linalg.inv(x)": 1,
    "v.topk(3)": 0,
    "F.cross_entropy(weight[:16], index).backward()": 0,
    "F.scaled_dot_product_attention(*[x[None, None]] * 3, mask)": 0,
    "torch.nn.utils.clip_grad_norm_([weight], 1.0)": 0,
    "optimizer.step()": 0,
    "torch.get_device_module(x.device).synchronize()": 1,
}


def call_of(expression, device):
    x, weight = torch.randn(2, 64, 64, device=device).clone().unbind()
    weight.requires_grad_().sum().backward()
    names = {"x": x, "v": x[0], "s": x.sum(), "mask": x > 0, "weight": weight}
    names |= {"index": torch.arange(1, 17, device=device), "optimizer": torch.optim.Adam([weight])}
    call = eval(f"lambda: {expression}", {"torch": torch, "F": F, **names})
    call()
    return call
