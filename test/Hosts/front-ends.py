# REQUIRES: torch
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s %root
"""Quantized models, lowered by the commands of docs/hosts.md, match their own runtimes.

Each product must reach a kernel on repacked weights.
"""

import os
import re
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import qnt
import torch
import torch_mlir.fx
import torchao.quantization as ao
from commands import run_tool
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.utils import unwrap_tensor_subclass

guide = Path(sys.argv[1], "docs/hosts.md").read_text().split("| From | Lower it with |")[1]
TORCH, ONNX, STABLEHLO, TOSA = re.findall(r"\| `([^`]*)` \|\n", guide)[:4]
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
rng = np.random.default_rng(0)
torch.manual_seed(0)


def shell(command):
    return run_tool("sh", "-c", command).stdout


def check(text, x, expected, kernel, step=0.0):
    """A result that is quantized may be one `step` off, where a sum lies at a tie."""
    passes = ["--canonicalize", "--qnt-recognize", "--qnt-fold-constants", "--qnt-explain"]
    remarks = run_tool("quant-opt", *passes, input=text).stderr
    kernels = re.findall(r"remark: (.*; weights .*)", remarks)
    assert kernels and all(kernel in k and "repacked" in k for k in kernels), remarks
    errors = np.abs(np.float64(qnt.compile(text)(x)) - expected)
    is_close = errors <= 1e-5 * np.abs(expected).max()
    assert is_close.mean() > 0.99 and (errors[~is_close] <= 1.01 * step).all(), errors.max()


def assert_advised(text, command):
    """The error for a front end's own dialect has the command that lowers it."""
    Path("own.mlir").write_text(text)
    advice = command.removesuffix(" model.mlir").removesuffix(" model.onnx")
    for tool in ["quant-opt", "--qnt-to-llvm"], ["quant-compile", "-o", "own.o"]:
        assert advice in run_tool(*tool, "own.mlir", expect_failure=True).stderr


def check_torch(model, kernel):
    with torch.no_grad():
        check(str(eval(TORCH)), x.numpy(), model(x).numpy(), kernel)


x = torch.randn(2, 3, 128)
for config, kernel in [
    (ao.Int8WeightOnlyConfig(), "f32"),
    (ao.Int8DynamicActivationInt8WeightConfig(), "int8"),
    (ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)), "f32"),
    (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)), "int8"),
]:
    model = torch.nn.Sequential(torch.nn.Linear(128, 48)).eval()
    ao.quantize_(model, config)
    check_torch(unwrap_tensor_subclass(model), kernel)

quantizer = x86.X86InductorQuantizer().set_global(
    x86.get_default_x86_inductor_quantization_config()
)
model = torch.export.export(torch.nn.Linear(128, 48).eval(), (x,)).module()
model = quantize_pt2e.prepare_pt2e(model, quantizer)
model(x)
model = quantize_pt2e.convert_pt2e(model)
check_torch(model, "int8")
assert_advised(str(torch_mlir.fx.export_and_import(model, x)), "--torch-backend-to-linalg")


def save_onnx(kind, shape, weights, **attributes):
    helper = onnx.helper
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, axes)
        for name, axes in (("x", shape), ("y", [None] * len(shape)))
    )
    node = helper.make_node(kind, ["x", "w"], ["y"], "layer", **attributes)
    w = onnx.numpy_helper.from_array(rng.standard_normal(weights, "f4"), "w")
    graph = helper.make_graph([node], "graph", [x], [y], [w])
    opsets = [helper.make_opsetid("", 21)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), "float.onnx")
    return rng.standard_normal([5 if axis == "rows" else axis for axis in shape], "f4")


def check_onnx(x, kernel, has_steps=False):
    options = onnxruntime.SessionOptions()
    # Its own integer kernels may saturate on a CPU without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession("model.onnx", options).run(None, {"x": x})
    check(shell(ONNX), x, expected, kernel, has_steps * np.diff(np.unique(expected)).min())


class Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.left = iter([{"x": x}])

    def get_next(self):
        return next(self.left, None)


for kind, shape, weights, attributes in [
    ("MatMul", [2, 7, 128], (128, 48), {}),
    ("MatMul", ["rows", 128], (128, 48), {}),
    ("Conv", [1, 16, 6, 6], (32, 16, 3, 3), {"pads": [1] * 4}),
]:
    x = save_onnx(kind, shape, weights, **attributes)
    for per_channel in False, True:
        quantization.quantize_static(
            "float.onnx", "model.onnx", Samples(x), per_channel=per_channel
        )
        check_onnx(x, "int8", has_steps=True)
    if kind == "MatMul":
        quantization.quantize_dynamic("float.onnx", "model.onnx", reduce_range=True)
        check_onnx(x, "int8")

for size_k, is_symmetric in (128, True), (80, False):
    x = save_onnx("MatMul", [2, 7, size_k], (size_k, 48))
    packer = MatMulNBitsQuantizer(onnx.load("float.onnx"), block_size=32, is_symmetric=is_symmetric)
    packer.process()
    packer.model.save_model_to_file("model.onnx")
    check_onnx(x, "f32")
assert_advised(shell("torch-mlir-import-onnx model.onnx"), ONNX)
Path("model.onnx").write_text("no model")
assert "can't read 'model.onnx'" in run_tool("sh", "-c", ONNX, expect_failure=True).stderr

jnp = jax.numpy
codes, scales = rng.integers(-127, 127, (128, 48), "i1"), rng.random(48, "f4")
packed, groups = rng.integers(0, 255, (48, 64), "u1"), rng.random((48, 4, 1), "f4")


def with_int8(x):
    scale = jnp.abs(x).max(-1, keepdims=True) / 128
    q = jnp.clip(jnp.round(x / scale), -127, 127).astype("i1")
    return jax.lax.dot(q, codes, preferred_element_type="i4") * scale * scales


def with_nibbles(x):
    q = jnp.stack([jnp.asarray(packed) & 15, jnp.asarray(packed) >> 4], -1).reshape(48, 4, 32)
    return x @ ((q.astype("f4") - 8) * groups).reshape(48, 128).T


x = rng.standard_normal((3, 128), "f4")
for function, kernel in (with_int8, "int8"), (with_nibbles, "f32"):
    Path("model.mlir").write_text(jax.jit(function).lower(x).as_text())
    check(shell(STABLEHLO), x, np.array(function(x)), kernel)
assert_advised(Path("model.mlir").read_text(), STABLEHLO)

# The specification defines TOSA's results to the bit.
Path("model.mlir").write_text(f"""func.func @main(%x: tensor<1x3x128xi8>) -> tensor<1x3x48xi32> {{
  %w = "tosa.const"() <{{values = dense<"0x{codes.tobytes().hex()}"> : tensor<1x128x48xi8>}}>
      : () -> tensor<1x128x48xi8>
  %a = "tosa.const"() <{{values = dense<-3> : tensor<1xi8>}}> : () -> tensor<1xi8>
  %b = "tosa.const"() <{{values = dense<0> : tensor<1xi8>}}> : () -> tensor<1xi8>
  %y = tosa.matmul %x, %w, %a, %b
      : (tensor<1x3x128xi8>, tensor<1x128x48xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x3x48xi32>
  return %y : tensor<1x3x48xi32>
}}""")
x = rng.integers(-128, 128, (1, 3, 128), "i1")
check(shell(TOSA), x, (np.int32(x) + 3) @ codes, "int8")
np.testing.assert_array_equal(qnt.compile(shell(TOSA))(x), (np.int32(x) + 3) @ codes)
assert_advised(Path("model.mlir").read_text(), TOSA)
