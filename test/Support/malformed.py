"""Text on which MLIR 22's own `mlir-opt` crashes."""

OPS = [
    "linalg.transpose ins(%x : !x) outs(%x : !x) permutation = (1, 0)",
    "linalg.broadcast ins(%v : !v) outs(%x : !x) dimensions = 0",
    "linalg.matmul indexing_maps = [] ins(%x, %x : !x, !x) outs(%x : !x) -> !x",
    "tensor.expand_shape %v [[]] output_shape [1, 2] : !v into tensor<1x2xf32>",
]
FUNCTION = """!x = tensor<2x2xf32>
!v = tensor<2xf32>
func.func @main(%%x: !x, %%v: !v) {
  %%y = %s
  return
}"""
CRASHERS = [
    *(FUNCTION % op for op in OPS),
    "module {" * 100_000,
    f"#map = affine_map<(i) -> ({'- ' * 500_000}i)>",
]
