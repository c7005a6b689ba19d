# REQUIRES: torch
# RUN: %torch_python %s
"""PyTorch's tensors and models, on the CPU and on any GPU."""

import copy
import io

import qnt
import torch
from torch import nn
from torch.testing import assert_close

torch.manual_seed(0)


def make_model():
    return nn.Sequential(nn.Linear(70, 64), nn.GELU(), nn.Linear(64, 24, bias=False))


def dequantized(model, quantized):
    dense = copy.deepcopy(model)
    for name, layer in quantized.named_modules():
        if isinstance(layer, qnt.torch.QuantizedLinear):
            dense.get_submodule(name).weight.data = layer.weight.dequantize()
    return dense


for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
    w, x = torch.randn(40, 70, device=device), torch.randn(2, 3, 70, device=device)
    for dtype in (torch.float32, torch.bfloat16):
        q = qnt.quantize(w.to(dtype), "nvfp4")
        on_host = qnt.quantize(w.to(dtype).float().cpu().numpy(), "nvfp4")
        assert q.codes.device == w.device and q.scales.dtype == torch.float8_e4m3fn
        assert torch.equal(q.dequantize().cpu(), torch.from_numpy(on_host.dequantize()))
        expected = (x.to(dtype).float() @ q.dequantize().T).to(dtype)
        assert_close(
            x.to(dtype) @ q.T, expected, rtol=0.02, atol=1e-4 if dtype == torch.float32 else 0.1
        )
    assert_close(nn.functional.linear(x, q, w[:, 0]), torch.matmul(x, q.T) + w[:, 0])
    assert_close(x.mT.contiguous().mT[:, ::2] @ q.T, (x @ q.T)[:, ::2])

    scale = qnt.compile("""func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = arith.addf %x, %x : tensor<?xf32>
      return %y : tensor<?xf32>
    }""")
    assert torch.equal(scale(w[1]), 2 * w[1])

    is_positive = qnt.compile("""func.func @f(%x: tensor<70xf32>, %m: tensor<70xi1>)
        -> tensor<70xi1> {
      %zero = arith.constant dense<0.0> : tensor<70xf32>
      %p = arith.cmpf ogt, %x, %zero : tensor<70xf32>
      %y = arith.andi %p, %m : tensor<70xi1>
      return %y : tensor<70xi1>
    }""")
    assert_close(is_positive(w[0], w[1] > 0), (w[0] > 0) & (w[1] > 0))

    model = make_model().to(device)
    quantized = qnt.torch.quantize_(copy.deepcopy(model), "int4")
    dense = dequantized(model, quantized)
    with torch.no_grad():
        assert_close(quantized(x), dense(x), rtol=1e-4, atol=1e-4)
        compiled = torch.compile(quantized, fullgraph=True, dynamic=True)
        for rows in (x, x[0], x[0, :1]):
            assert_close(compiled(rows), dense(rows), rtol=1e-4, atol=1e-4)
    leaf = x.clone().requires_grad_()
    gradients = [torch.autograd.grad(m(leaf).sum(), leaf)[0] for m in (quantized, dense)]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)

    file = io.BytesIO()
    torch.save(quantized.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            other = qnt.torch.quantize_(make_model().to(device), "int4")
            assert not torch.allclose(other(x), quantized(x))
            other.load_state_dict(state)
            assert torch.equal(other(x), quantized(x))
            assert other.bfloat16()(x.bfloat16()).dtype == torch.bfloat16
    try:
        qnt.torch.quantize_(make_model(), "iq4_nl").load_state_dict(state)
    except qnt.Error as error:
        assert "saved with another scheme" in str(error)
    else:
        raise AssertionError("loaded another scheme's codes")
    assert type(qnt.torch.quantize_(make_model(), "int8", skip="^2")[2]) is nn.Linear

    if device == "cuda":
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.no_grad(), torch.cuda.stream(stream):
            quantized(x)
            with torch.cuda.graph(graph, stream=stream):
                y = quantized(x)
            x.normal_()
            graph.replay()
            assert_close(y, dense(x), rtol=1e-4, atol=1e-4)
        qnt.synchronize()
