# REQUIRES: numpy
# RUN: %python %s %targets
"""Runs programs that rewrites change, against NumPy and the interpreter, which sees none."""

import math

import numpy as np
from cases import run_cases
from compare import assert_same_bits
from programs import Program
from schemes import FLOATS, INT4, INT8, NVFP4, TERNARY

rng = np.random.default_rng(0)


def normal(*shape, element="f32"):
    return rng.standard_normal(shape).astype(FLOATS[element])


def dequantized(program, shape, scheme, dynamic=(), element="f32"):
    quantized = program.quantize(program.argument(normal(*shape), dynamic, weight=True), scheme)
    return program.dequantize(quantized, element)


def assert_close(program, flags, tolerance=2e-5):
    for got, wanted in zip(program.run(*flags), program.reference(), strict=True):
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        limit = tolerance * np.abs(wanted).max()
        np.testing.assert_allclose(got, wanted, rtol=0, atol=limit, err_msg=str(program))


def case_tensor_ops(flags):
    for scheme in (INT4, NVFP4):
        program = Program()
        w, v = (dequantized(program, (6, 96), scheme) for _ in range(2))
        ids = program.argument(np.array([[5], [0], [5]]))
        joined = program.upstream(
            f"tensor.concat dim(0) {w.name}, {v.name} : ({w.type}, {v.type}) -> $T", (12, 96)
        )
        row = program.upstream(
            f"tensor.extract_slice {joined.name}[7, 8] [1, 40] [1, 2] : {joined.type} to $T", (40,)
        )
        split = program.upstream(
            f"tensor.expand_shape {row.name} [[0, 1]] output_shape [5, 8] : {row.type} into $T",
            (5, 8),
        )
        flat = program.upstream(
            f"tensor.collapse_shape {v.name} [[0, 1]] : {v.type} into $T", (576,)
        )
        rows = program.upstream(
            f"tensor.gather {w.name}[{ids.name}] gather_dims([0]) : ({w.type}, {ids.type}) -> $T",
            (3, 96),
        )
        *results, first, second = program.returns(split, flat, rows, w, v).run(*flags)
        wanted = [second[1, 8:88:2].reshape(5, 8), second.ravel(), first[[5, 0, 5]]]
        assert_same_bits(results, wanted, program)
        assert_same_bits(program.reference()[:3], wanted, program)


def case_linalg_matmul(flags):
    maps = [f"affine_map<(m, n, k) -> ({axes})>" for axes in ("m, k", "n, k", "m, n")]
    for element, dynamic in (("f32", ()), ("f32", (0, 1)), ("bf16", ())):
        program = Program()
        x = program.argument(normal(5, 100, element=element), dynamic)
        w = dequantized(program, (37, 100), INT4, dynamic, element)
        outs = program.argument(normal(5, 37), dynamic)
        y = program.upstream(
            f"linalg.matmul indexing_maps = [{', '.join(maps)}] ins({x.name}, {w.name} : "
            f"{x.type}, {w.type}) outs({outs.name} : $T) -> $T",
            outs.shape,
        )
        assert_close(program.returns(y), flags, 2e-5 if element == "f32" else 1e-2)


def case_batch_matmul(flags):
    program = Program()
    x, outs = program.argument(normal(3, 2, 64)), program.argument(normal(3, 2, 20))
    w = dequantized(program, (3, 64, 20), NVFP4)
    text = f"ins({x.name}, {w.name} : {x.type}, {w.type}) outs({outs.name} : $T) -> $T"
    assert_close(
        program.returns(program.upstream(f"linalg.batch_matmul {text}", (3, 2, 20))), flags
    )


def elementwise(program, inputs, body, element="f32"):
    """`inputs` pairs values with the axes that they have. The body reads %0, %1 and so on."""
    shape = inputs[0][0].shape
    sizes = [program.dim(inputs[0][0], axis) for axis, n in enumerate(shape) if n is None]
    init = program.upstream(f"tensor.empty({', '.join(sizes)}) : $T", shape, element)
    maps = ", ".join(f"affine_map<(m, n) -> ({axes})>" for _, axes in [*inputs, (init, "m, n")])
    values = [value for value, _ in inputs]
    arguments = ", ".join(f"%{i}: {value.element}" for i, value in enumerate([*values, init]))
    return program.upstream(
        f'linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel"]}} '
        f"ins({', '.join(v.name for v in values)} : {', '.join(v.type for v in values)}) "
        f"outs({init.name} : $T) {{\n^bb0({arguments}):\n{body}\nlinalg.yield %r : {element}\n}}"
        " -> $T",
        shape,
        element,
    )


def case_epilogues(flags):
    silu = """%x = arith.addf %0, %1 : f32
        %n = arith.negf %x : f32
        %e = math.exp %n : f32
        %one = arith.constant 1.0 : f32
        %d = arith.addf %e, %one : f32
        %s = arith.divf %x, %d : f32
        %t = arith.addf %s, %2 : f32
        %r = arith.truncf %t : f32 to f16"""
    for scheme in (TERNARY, INT4, NVFP4):
        for rows, dynamic in ((1, ()), (9, ()), (35, (0,))):
            program = Program()
            x = program.quantize(program.argument(normal(rows, 96), dynamic), INT8)
            w = program.quantize(program.argument(normal(300, 96), weight=True), scheme)
            y = program.matmul(x, w, (x.shape[0], 300))
            bias, residual = program.argument(normal(300)), program.argument(normal(300, rows))
            inputs = [(y, "m, n"), (bias, "n"), (residual, "n, m")]
            assert_close(program.returns(elementwise(program, inputs, silu, "f16")), flags, 1e-3)


def case_gate_and_up(flags):
    program = Program()
    x = program.argument(normal(3, 64))
    gate, up = (
        program.matmul(
            program.quantize(x, INT8),
            program.quantize(program.argument(normal(50, 64), weight=True), TERNARY),
            (3, 50),
        )
        for _ in range(2)
    )
    active = program.upstream(f"math.tanh {gate.name} : $T", (3, 50))
    product = program.upstream(f"arith.mulf {active.name}, {up.name} : $T", (3, 50))
    assert_close(program.returns(product, up), flags)


def case_math(flags):
    x = np.float32(np.linspace(0.01, 9, 203)).reshape(1, -1)
    functions = {"erf": np.vectorize(math.erf), "rsqrt": lambda v: v**-0.5, "roundeven": np.rint}
    names = "ceil cos exp expm1 floor log log1p log2 sin sqrt tanh"
    functions |= {name: getattr(np, name) for name in names.split()}
    program = Program()
    source = program.argument(x)
    for name in functions:
        program.returns(program.upstream(f"math.{name} {source.name} : $T", x.shape))
    for results in (program.run(*flags), program.reference()):
        for (name, function), got in zip(functions.items(), results, strict=True):
            np.testing.assert_allclose(got, function(np.float64(x)), 2e-6, 1e-6, err_msg=name)


def case_quantized_result(flags):
    program = Program()
    x = program.argument(np.float32(rng.integers(-9, 9, (5, 64))))
    w = program.argument(np.float32(rng.integers(-9, 9, (70, 64))))
    program.returns(program.matmul(x, w, (5, 70), scheme=NVFP4))
    assert_same_bits(program.run(*flags), program.reference(), program)


run_cases(globals())
