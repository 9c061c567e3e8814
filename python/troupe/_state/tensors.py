"""Tensors as a checkpoint holds them."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import torch
from torch import Tensor

from .._private_apis import pytorch
from .dtensor import local

SPELLINGS = {
    torch.bool: "BOOL",
    torch.uint8: "U8",
    torch.int8: "I8",
    torch.uint16: "U16",
    torch.int16: "I16",
    torch.uint32: "U32",
    torch.int32: "I32",
    torch.uint64: "U64",
    torch.int64: "I64",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float32: "F32",
    torch.float64: "F64",
    torch.complex64: "C64",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.float8_e4m3fnuz: "F8_E4M3FNUZ",
    torch.float8_e5m2fnuz: "F8_E5M2FNUZ",
}
if hasattr(torch, "float8_e8m0fnu"):  # From PyTorch 2.7.
    SPELLINGS[torch.float8_e8m0fnu] = "F8_E8M0"
DTYPES = {spelling: dtype for dtype, spelling in SPELLINGS.items()}


class TensorSource(Protocol):
    """The tensors of one checkpoint."""

    def read(self, name: str, into: Tensor | None = None) -> Tensor:
        """Fills `into`, which has the stored shape, or else a new tensor on the CPU."""


class Copies:
    """A checkpoint's tensors, kept in this process."""

    def __init__(self, copies: dict[str, Tensor]) -> None:
        self._tensors = copies

    @staticmethod
    def of(live: dict[str, Tensor]) -> "Copies":
        return Copies({name: tensor.detach().to("cpu", copy=True) for name, tensor in live.items()})

    def only(self, is_wanted: Callable[[str], bool]) -> "Copies":
        return Copies({name: tensor for name, tensor in self._tensors.items() if is_wanted(name)})

    def read(self, name: str, into: Tensor | None = None) -> Tensor:
        stored = self._tensors[name]
        if into is None:
            return stored.clone(memory_format=torch.contiguous_format)
        local(into).copy_(stored)
        return into


def memory_of(tensor: Tensor) -> memoryview:
    """The bytes of a contiguous tensor on the CPU, without NumPy. The caller keeps the tensor alive."""
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())).cast("B")


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements lie in memory of its own, as those of a sparse, sharded or lazy tensor do not."""
    return (
        tensor.layout is torch.strided
        and not (tensor.is_meta or tensor.is_quantized or tensor.is_nested)
        and (
            type(tensor) is Tensor or not (torch.nn.parameter.is_lazy(tensor) or hasattr(tensor, "__tensor_flatten__"))
        )
    )


def overlaps_itself(tensor: Tensor) -> bool:
    strides = tensor.stride()
    return 0 in strides and any(stride == 0 and size > 1 for stride, size in zip(strides, tensor.shape, strict=True))


def non_finite(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[str]:
    """The names of those that hold a NaN or an infinity."""
    for name, tensor in tensors:
        values = pytorch.sparse_parts(tensor)[1] if tensor.is_sparse else local(tensor).detach()
        if values.is_complex():
            values = torch.view_as_real(values.resolve_conj())
        if values.is_floating_point() and values.numel():
            # Unlike isfinite(), this makes no second tensor of the same size.
            ends = torch.aminmax(values.float() if values.element_size() == 1 else values)
            if not torch.stack(ends).isfinite().all():
                yield name
