"""Calls a compiled layer on PyTorch's tensors, inside a CUDA graph. Needs no LLVM.

quant-compile bitnet.mlir --target=cuda --emit=shared -o layer.so
python embed.py ./layer.so
"""

from __future__ import annotations

import ctypes
import sys

import torch

QNT_CUDA = 1

library = ctypes.CDLL(sys.argv[1])
library.qnt_context_create.restype = library.qnt_prepacked_create.restype = ctypes.c_void_p
library.qnt_context_error.restype = ctypes.c_char_p
context, weights = library.qnt_context_create(), library.qnt_prepacked_create()


def call(name: str, *words: int) -> None:
    if getattr(library, name)(*map(ctypes.c_void_p, (context, *words))):
        sys.exit(library.qnt_context_error(ctypes.c_void_p(context)).decode())


w = torch.randint(-1, 2, (6912, 2560), device="cuda").float()
x, y = torch.empty(1, 2560, device="cuda"), torch.empty(1, 6912, device="cuda")
call("layer_prepack", w.data_ptr(), weights)
size = ctypes.c_size_t()
call("layer_prepacked_workspace", weights, ctypes.addressof(size))
call("qnt_context_reserve", QNT_CUDA, size.value)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    stream = torch.cuda.current_stream().cuda_stream
    library.qnt_context_set_stream(ctypes.c_void_p(context), ctypes.c_void_p(stream))
    call("layer_prepacked", weights, x.data_ptr(), y.data_ptr())

# Integers up to 127 and weights that are ternary already lose nothing to quantizing.
x.copy_(torch.randint(-127, 128, x.shape))[0, 0] = 127
graph.replay()
torch.testing.assert_close(y, x @ w.T * w.abs().mean())
print("The graph's result is right.")
