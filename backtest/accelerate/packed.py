"""Linear layers for inference, whose weights are laid out once for oneDNN instead of at every call."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_ON_X86 = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


class Packed(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, precision: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.weight, self.bias = weight.data.to(precision), bias.data.to(precision)
        if (
            weight.is_cpu
            and _ON_X86
            and (precision == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
        ):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 512)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.bias.dtype)
        if self.weight.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return F.linear(x, self.weight, self.bias)


def pack_linears(module: nn.Module, precision: torch.dtype = torch.float32) -> None:
    for name, child in module.named_children():
        if isinstance(child, nn.Linear) and child.bias is not None:
            setattr(module, name, Packed(child.weight, child.bias, precision))
        else:
            pack_linears(child, precision)
