# REQUIRES: numpy
# RUN: %python %s
"""Each bad layout op is refused with a message that says what to write."""

from layouts import verify

INT4 = "#qnt.scheme<int4>"
HEADER = f"""
!q = !qnt.tensor<8x64xf32, {INT4}>
!any = !qnt.tensor<8x?xf32, {INT4}>
!nv = !qnt.tensor<8x64xf32, #qnt.scheme<nvfp4>>
!twice = !qnt.tensor<16x64xf32, #qnt.scheme<nvfp4>>
func.func @f(%q: !q, %any: !any, %nv: !nv, %n: index, %i: tensor<3xi64>) {{
"""


def int4(shape):
    return f"!qnt.tensor<{shape}xf32, {INT4}>"


CASES = {
    f"slice %q [0, 16] [8, 48] [1, 1] : (!q) -> {int4('8x48')}": "exact is block<[16]>",
    f"slice %q [0, %n] [8, 32] [1, 1] : (!q, index) -> {int4('8x32')}": "exact is block<[1]>",
    f"slice %q [0, 40] [8, 32] [1, 1] : (!q) -> {int4('8x32')}": "leave axis 1 of extent 64",
    f"slice %q [0, 0] [8, 32] [1, 0] : (!q) -> {int4('8x32')}": "a step of 0",
    f"slice %q [0] [8] [1] : (!q) -> {int4('8')}": "expected 2 offsets",
    f"reshape %q : (!q) -> {int4('8x32')}": "as many elements",
    f"reshape %q : (!q) -> {int4('?x32')}": "expected sizes(...)",
    f"expand %q : (!q) -> {int4('16x64')}": "can't broadcast",
    f"permute %q axes = [1, 0] : (!q) -> {int4('64x8')}": "exact is block<[32, 1]>",
    "permute %q axes = [0, 0] : (!q) -> !q": "names axis 0 twice",
    "flip %any axes = [1] : (!any) -> !any": "exact is block<[1]>",
    "flip %q axes = [2] : (!q) -> !q": "0 <= axis < 2",
    "flip %q axes = [0] : (!q) -> !nv": "use value = q4f",
    "flip %q axes = [0] : (!q) -> tensor<8x64xf32>": "cast first",
    f"select %q, %i axis = 1 : (!q, tensor<3xi64>) -> {int4('8x3')}": "exact is block<[1]>",
    f"select %q, %i axis = 0 : (!q, tensor<3xi64>) -> {int4('4x64')}": "of shape [3, 64]",
    f"gather %q, %i axis = 0 : (!q, tensor<3xi64>) -> {int4('3')}": "the source's rank",
    "concat %nv, %nv axis = 0 : (!nv, !nv) -> !twice": "use scale = f32",
    "concat %any, %q axis = 1 : (!any, !q) -> !any": "exact is block<[1]>",
    "concat axis = 0 : () -> !q": "one source or more",
    "argmax %q axis = 1 : (!q) -> tensor<8xi64>": "of shape [8, 1]",
    "argmin %q axis = -3 : (!q) -> tensor<8x1xi64>": "0 <= axis < 2",
}

errors = verify([f"{HEADER}%r = qnt.{op}\nreturn\n}}" for op in CASES])
for (op, wanted), error in zip(CASES.items(), errors, strict=True):
    assert wanted in error, f"{op}: {error}"
