# REQUIRES: numpy
# UNSUPPORTED: asan
# RUN: %python %s
"""The transform dialect tiles and fuses our ops, and results stay the same."""

import copy

import numpy as np
from attention import add_attention
from commands import run_tool
from compare import assert_same_bits
from programs import Program
from schemes import INT4, INT8, K_QUANTS, TERNARY

rng = np.random.default_rng(0)
ANY = "!transform.any_op"


def floats(*shape):
    return rng.standard_normal(shape, "f4")


def match(name):
    return f'transform.structured.match ops{{["{name}"]}} in %root : ({ANY}) -> {ANY}'


def tile(name, sizes, kind="forall"):
    loops = 1 if kind == "forall" else np.count_nonzero(sizes)
    return f"""%op = {match(name)}
      %tiled, %loop:{loops} = transform.structured.tile_using_{kind} %op tile_sizes {sizes}
        : ({ANY}) -> ({", ".join([ANY] * (loops + 1))})"""


def apply(program, script, expect_failure=False):
    text = f"""module attributes {{transform.with_named_sequence}} {{ {program}
      transform.named_sequence @__transform_main(%root: {ANY}) {{
        {script}
        transform.yield
      }} }}"""
    passes = ["--transform-interpreter", "--qnt-resolve-dims", "--qnt-rewrite"]
    done = run_tool("quant-opt", *passes, input=text, expect_failure=expect_failure)
    return done.stderr if expect_failure else done.stdout.split("transform.named_sequence")[0] + "}"


def check(program, script, *expected, tolerance=0):
    text = apply(program, script)
    assert all(part in text for part in ("scf.for", *expected)), text
    tiled = copy.copy(program)
    tiled.__class__ = type("Tiled", (Program,), {"__str__": lambda _: text})
    actual, wanted = tiled.run("--host=C"), program.reference()
    if not tolerance:
        assert_same_bits(actual, wanted, text)
    np.testing.assert_allclose(actual[0], wanted[0], rtol=0, atol=tolerance, err_msg=text)


def make_matmul(scheme, lhs=(10, 96), rhs=(40, 96), shape=(10, 40), dynamic=(), transposed=True):
    p = Program()
    x = p.quantize(p.argument(floats(*lhs), dynamic), INT8)
    w = p.quantize(p.argument(floats(*rhs), dynamic), scheme)
    return p.returns(p.matmul(x, w, shape, transposed))


check(make_matmul(INT4), tile("qnt.matmul", [4, 16, 0]), tolerance=1e-4)
check(make_matmul(TERNARY), tile("qnt.ternary_matmul", [5, 8], "for"), "5x8xf32", tolerance=1e-4)
batches = make_matmul(INT4, (1, 3, 96), (4, 6, 96), (None, 3, 6), dynamic=[0])
check(batches, tile("qnt.matmul", [3, 2, 0, 0]), tolerance=1e-4)
columns = make_matmul(INT4, rhs=(96, 128), shape=(10, 128), transposed=False)
check(columns, tile("qnt.matmul", [0, 64, 0]), tolerance=1e-4)
error = apply(columns, tile("qnt.matmul", [0, 56, 0]), expect_failure=True)
assert "has blocks of 32 along axis 1" in error and "that would do is 64" in error, error
assert "can't be cut along K" in apply(columns, tile("qnt.matmul", [0, 0, 32]), expect_failure=True)

# The activations are quantized a tile at a time.
fusing = f"""{tile("qnt.matmul", [5, 0, 0])}
  %all = {match("qnt.quantize")}
  %x, %w = transform.split_handle %all : ({ANY}) -> ({ANY}, {ANY})
  transform.structured.fuse_into_containing_op %x into %loop : ({ANY}, {ANY}) -> ({ANY}, {ANY})"""
check(make_matmul(INT4), fusing, "(tensor<5x96xf32>) -> !qnt.tensor<5x96xf32", tolerance=1e-4)

# Upstream's own op pulls ours into its loops.
p = make_matmul(INT4)
product = p.results.pop()
out = p.upstream("tensor.empty() : $T", product.shape)
p.returns(
    p.upstream(f"linalg.negf ins({product.name} : $T) outs({out.name} : $T) -> $T", out.shape)
)
fusing = f"""%op = {match("linalg.negf")}
  %tiled, %loops:2 = transform.structured.fuse %op tile_sizes [5, 8]
    : ({ANY}) -> ({ANY}, {ANY}, {ANY})"""
check(p, fusing, ">) -> tensor<5x8xf32>", tolerance=1e-4)


def make_codec(scheme, finish):
    p = Program()
    return p.returns(*finish(p, p.quantize(p.argument(floats(5, 600), [0]), scheme)))


def take_planes(p, q):
    planes = [(shape, element) for _, shape, element in q.scheme.storage(q.shape)]
    return p.emit(f"disassemble {q.name}", [q], *planes)


for scheme, sizes in (INT4, [2, 64]), (INT8, [3, 0]), (K_QUANTS["q4_k"], [2, 256]):
    check(make_codec(scheme, lambda p, q: [p.dequantize(q)]), tile("qnt.dequantize", sizes))
    check(make_codec(scheme, take_planes), tile("qnt.disassemble", sizes))
for name, sizes, message in [
    ("disassemble", [0, 64], "which one scale spans"),
    ("quantize", [2, 0], "tile its user"),
]:
    error = apply(make_codec(INT8, take_planes), tile(f"qnt.{name}", sizes), expect_failure=True)
    assert message in error, error

for has_lengths, sizes in (True, [1, 3, 4, 0]), (False, [0, 1, 5, 8]), (True, [0, 2, 0, 0]):
    p = Program()
    caches = [p.quantize(p.argument(floats(2, 2, 20, 16)), INT8) for _ in range(2)]
    optional = {"lengths": p.argument(np.int32([6, 17]))} if has_lengths else {}
    optional |= {"mask": p.argument(floats(1, 9, 20)), "sinks": p.argument(floats(6))}
    operands = [p.argument(floats(2, 6, 9, 16), [2]), *caches]
    p.returns(add_attention(p, operands, optional, {"causal": "true", "window": 7}))
    if sizes[1] == 2:
        error = apply(p, tile("qnt.attention", sizes), expect_failure=True)
        assert "has groups of 3 along its heads" in error, error
    else:
        check(p, tile("qnt.attention", sizes), tolerance=1e-5)
