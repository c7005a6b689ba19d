# REQUIRES: numpy, gpu
# RUN: %python %s --target=cuda
"""The block-scaled kernel. Chips without its `mma.sync` run the generic form of that."""

import numpy as np
from cases import targets
from compare import assert_within_matmul_bound
from programs import Program
from tensor_cores import SCALED

rng = np.random.default_rng(0)
for name, scheme in SCALED.items():
    program = Program()
    for rows, columns, depth, tile in [
        (1, 16, 64, (1, 16)),
        (5, 70, 448, (8, 32)),
        (75, 130, 1024, (64, 64)),
    ]:
        # Each block has a scale of its own.
        x, w = (
            np.float32(
                rng.standard_normal((n, depth))
                * 2.0 ** rng.integers(6, size=(n, depth // 16)).repeat(16, 1)
            )
            for n in (rows, columns)
        )
        lhs = program.quantize(program.argument(x), scheme)
        rhs = program.quantize(program.argument(w, weight=True), scheme)
        kernel = 'family = "scaled", rows = {}, columns = {}, warps = 4'.format(*tile)
        product = program.matmul(lhs, rhs, (rows, columns), kernel=kernel)
        program.returns(product, program.dequantize(lhs), program.dequantize(rhs))
    for flags in targets():
        for product, lhs, rhs in zip(*[iter(program.run(*flags))] * 3, strict=True):
            assert_within_matmul_bound(product, lhs, rhs.T, name)
