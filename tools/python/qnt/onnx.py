"""From an ONNX model to MLIR in `linalg`, through torch-mlir."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._native import Error
from ._tools import run_passes, run_tool

try:
    import onnx
    import torch_mlir
    from torch_mlir.dialects import torch as torch_dialect
    from torch_mlir.extras import onnx_importer
except ImportError as error:
    raise Error(f"qnt.onnx can't start ({error}); run: pip install 'quant-mlir[onnx]'") from error

__all__ = ["to_mlir"]

# torch-mlir lacks the older forms of many ops.
LEAST_OPSET = 18
# The `accuracy_level` with which `MatMulNBits` quantizes its activations.
INT8_ACCURACY = 4


def unpack(packed: np.ndarray, bits: int) -> np.ndarray:
    """A byte for each code of the last axis. The first is in the lowest bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    codes: np.ndarray = packed[..., None] >> shifts & (1 << bits) - 1
    return codes.reshape(*packed.shape[:-1], -1)


def read_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {field.name: onnx.helper.get_attribute_value(field) for field in node.attribute}


class Replacement:
    """The nodes that take the place of one."""

    def __init__(self, node: onnx.NodeProto, graph: onnx.GraphProto) -> None:
        self.stem, self.graph = node.output[0], graph
        self.nodes: list[onnx.NodeProto] = []

    def name(self, value: str | np.ndarray) -> str:
        if isinstance(value, str):
            return value
        label = f"{self.stem}.constant{len(self.graph.initializer)}"
        self.graph.initializer.append(onnx.numpy_helper.from_array(value, label))
        return label

    def add(self, kind: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any) -> str:
        output = output or f"{self.stem}.step{len(self.nodes)}"
        names = list(map(self.name, inputs))
        self.nodes.append(onnx.helper.make_node(kind, names, [output], **attributes))
        return output


def spell_dynamic_quantize(node: onnx.NodeProto, new: Replacement) -> None:
    """torch-mlir's own zero point overflows from 128 on, and its scale may be 0."""
    (x,), (codes, scale, zero), add = node.input, node.output, new.add
    none = np.zeros((), np.float32)
    depth = add("Neg", add("Min", add("ReduceMin", x, keepdims=0), none))
    width = add("Add", add("Max", add("ReduceMax", x, keepdims=0), none), depth)
    step = add("Div", width, np.array(255, np.float32))
    add("Where", add("Equal", step, none), np.ones((), np.float32), step, output=scale)
    add("QuantizeLinear", depth, scale, np.zeros((), np.uint8), output=zero)
    add("QuantizeLinear", x, scale, zero, output=codes)


def spell_packed_matmul(node: onnx.NodeProto, new: Replacement) -> None:
    """torch-mlir lacks `MatMulNBits`. These ops keep its codes and scales."""
    stored, add = {tensor.name: tensor for tensor in new.graph.initializer}, new.add
    x, packed, scale_name, zero_name, order, bias = [*node.input, "", "", ""][:6]
    if order or not all(name in stored for name in (packed, scale_name, zero_name) if name):
        raise Error(
            f"can't import '{node.name}', which has g_idx or weights that aren't initializers; "
            "export the model without them"
        )
    fields = read_attributes(node)
    n, k, size, bits = fields["N"], fields["K"], fields["block_size"], fields.get("bits", 4)
    blocks = -(-k // size)
    codes = unpack(onnx.numpy_helper.to_array(stored[packed]).reshape(n, blocks, -1), bits)
    scales = onnx.numpy_helper.to_array(stored[scale_name]).reshape(n, blocks, 1)
    zeros = np.array(1 << bits - 1, np.uint8)
    if zero_name:
        zeros = onnx.numpy_helper.to_array(stored[zero_name]).reshape(n, -1)
        zeros = (unpack(zeros, bits) if zeros.dtype == np.uint8 else zeros)[:, :blocks, None]

    real = stored[scale_name].data_type
    values = add("Sub", add("Cast", codes, to=real), add("Cast", zeros, to=real))
    weights = add("Reshape", add("Mul", values, scales), np.array([n, blocks * size], np.int64))
    # The activations meet the last block's padding with zeros.
    if k % size:
        x = add("Pad", x, np.array([0, -k % size], np.int64), "", np.array([-1], np.int64))
    product = add("MatMul", x, add("Transpose", weights, perm=[1, 0]))
    add(*(("Add", product, bias) if bias else ("Identity", product)), output=node.output[0])


def respell(node: onnx.NodeProto, graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    spellers = {"DynamicQuantizeLinear": spell_dynamic_quantize, "MatMulNBits": spell_packed_matmul}
    if node.op_type not in spellers:
        return [node]
    new = Replacement(node, graph)
    spellers[node.op_type](node, new)
    return new.nodes


def prepare(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]) -> onnx.ModelProto:
    """A copy that torch-mlir can lower."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph = model.graph
    graph.name = "main"
    inputs = {value.name: value.type.tensor_type.shape.dim for value in graph.input}
    for name, shape in shapes.items():
        if len(inputs.get(name, ())) != len(shape):
            ranks = {name: len(axes) for name, axes in inputs.items()}
            raise Error(f"no input '{name}' has {len(shape)} axes; the inputs have {ranks}")
        for axis, extent in zip(inputs[name], shape, strict=True):
            axis.dim_value = extent

    standard = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if standard and standard[0] < LEAST_OPSET:
        model = onnx.version_converter.convert_version(model, LEAST_OPSET)
        graph = model.graph
    nodes = [part for node in graph.node for part in respell(node, graph)]
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.ClearField("value_info")
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def asks_for_int8(graph: onnx.GraphProto) -> bool:
    """Whether all its quantized matmuls allow activations of int8."""
    return {
        node.op_type == "MatMulNBits" and read_attributes(node).get("accuracy_level")
        for node in graph.node
        if node.op_type in ("MatMulNBits", "DequantizeLinear")
    } == {INT8_ACCURACY}


def to_mlir(
    model: onnx.ModelProto | str | os.PathLike[str],
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> str:
    """Gives @main, with the weights as constants. `shapes` fixes those of some inputs."""
    if not isinstance(model, onnx.ModelProto):
        try:
            model = onnx.load(model)
        except Exception as error:
            raise Error(f"can't read '{model}' as an ONNX model: {error}") from error
    context = torch_mlir.ir.Context()
    torch_dialect.register_dialect(context)
    info = onnx_importer.ModelInfo(prepare(model, shapes or {}))
    module = info.create_module(context=context).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    text = run_tool(
        Path(torch_mlir.ir.__file__).with_name("_mlir_libs") / "torch-mlir-opt",
        "--mlir-print-op-on-diagnostic=false",
        "--torch-onnx-to-torch-backend-pipeline",
        "--torch-backend-to-linalg-on-tensors-backend-pipeline",
        text=module.get_asm(),
    )
    if asks_for_int8(model.graph):
        text = run_passes(text, "qnt-raise-quantized, qnt-quantize-activations")
    return text


def main() -> None:
    parser = argparse.ArgumentParser("python -m qnt.onnx", description=__doc__)
    parser.add_argument("model", help="an .onnx file; its MLIR goes to the standard output")
    parser.add_argument("--shape", action="append", default=[], help="as in input_ids=1x128")
    options = parser.parse_args()
    shapes = {}
    for given in options.shape:
        if not (found := re.fullmatch(r"(.+)=(\d+(?:x\d+)*)", given)):
            parser.error(f"expected a shape such as input_ids=1x128, but got '{given}'")
        shapes[found[1]] = [int(extent) for extent in found[2].split("x")]
    try:
        sys.stdout.write(to_mlir(options.model, shapes))
    except Error as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
