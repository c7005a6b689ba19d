# REQUIRES: numpy
# RUN: %python %s %targets
"""Tables are quantized whichever way their rows are looked up, and a tied one is held once."""

import numpy as np
from cases import run_cases
from commands import run_tool
from compare import assert_same_bits, assert_within_matmul_bound
from programs import Program
from schemes import INT4

TABLE = np.float32(np.random.default_rng(0).standard_normal((50, 96)))
IDS = np.int64([49, 0, 17, 17, 3])
LOOKUPS = [
    "qnt.select %a0, %a1 axis = 0 : (tensor<50x96xf32>, tensor<5xi64>) -> $T",
    """tensor.gather %a0[%column] gather_dims([0]) : (tensor<50x96xf32>, tensor<5x1xi64>) -> $T""",
    """linalg.generic {indexing_maps = [affine_map<(t, k) -> (t)>, affine_map<(t, k) -> (t, k)>],
         iterator_types = ["parallel", "parallel"]} ins(%a1 : tensor<5xi64>) outs(%empty : $T) {
    ^bb0(%id: i64, %old: f32):
      %row = arith.index_cast %id : i64 to index
      %k = linalg.index 1 : index
      %x = tensor.extract %a0[%row, %k] : tensor<50x96xf32>
      linalg.yield %x : f32
    } -> $T""",
]


def look_up(text, is_tied, ids=IDS):
    program = Program()
    table, _ = program.argument(TABLE, weight=True), program.argument(ids)
    program.lines += [
        "%empty = tensor.empty() : tensor<5x96xf32>",
        "%column = qnt.reshape %a1 : (tensor<5xi64>) -> tensor<5x1xi64>",
    ]
    rows = program.upstream(text, (5, 96))
    (batch,) = program.emit(f"reshape {rows.name}", [rows], ((5, 1, 96), "f32"))
    hidden = program.upstream(f"math.absf {rows.name} : $T", rows.shape)
    program.returns(batch, *[program.matmul(hidden, table, (5, 50))] if is_tied else [])
    return program.after("--qnt-quantize-weights=scheme=int4")


def round_table():
    program = Program()
    codes = program.quantize(program.argument(TABLE), INT4, "calibration = search")
    return program.returns(program.dequantize(codes)).reference()[0]


def case_rows(flags):
    table = round_table()
    for text in LOOKUPS:
        assert_same_bits(look_up(text, False).run(*flags), [table[IDS, None]])
        rows, logits = look_up(text, True).run(*flags)
        assert_same_bits([rows], [table[IDS, None]])
        assert_within_matmul_bound(logits, np.abs(rows[:, 0]), table.T)


def case_bad_ids(flags):
    for bad in (-1, 50):
        assert "index" in look_up(LOOKUPS[0], True, np.int64([0, 1, 2, 3, bad])).error(*flags)


def case_held_once(flags):
    if flags[0].startswith("--cpu"):
        for text in LOOKUPS:
            command = ["quant-compile", "-", *flags, "--emit=llvm", "-o", "-"]
            code = run_tool(*command, input=str(look_up(text, True))).stdout
            # The codes and the scales.
            assert code.count("call i32 @qnt_rt_prepacked_reserve") == 2, text


run_cases(globals())
