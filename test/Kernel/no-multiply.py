# RUN: %python %s
"""On f32 activations, the loops that sum products hold no multiply in the emitted assembly."""

import re
import subprocess

LAYER = """
!w = !qnt.tensor<512x1024xf32, #qnt.scheme<bitnet>>
func.func @f(%x: tensor<{m}x1024xf32>, %w: !w {{qnt.weight}}) -> tensor<{m}x512xf32> {{
  %y = qnt.ternary_matmul %x, %w transpose_rhs : (tensor<{m}x1024xf32>, !w) -> tensor<{m}x512xf32>
  return %y : tensor<{m}x512xf32>
}}
"""


def innermost_loops(assembly):
    """The mnemonics from each label to a jump back to it, with no other label between."""
    for label, body in re.findall(r"^(\.LBB\w+):(.*?)(?=^\.LBB|\Z)", assembly, re.M | re.S):
        if jump := re.search(rf"\tj\w+\t{re.escape(label)}\b", body):
            yield re.findall(r"^\t(\w+)", body[: jump.start()], re.M)


for cpu in ("x86-64", "x86-64-v3", "x86-64-v4"):
    for rows in (1, 64):
        command = ["quant-compile", "-", "--emit=asm", "--triple=x86_64-linux-gnu", f"--cpu={cpu}"]
        assembly = subprocess.check_output(command, input=LAYER.format(m=rows), text=True)
        loops = innermost_loops(assembly)
        summing = [loop for loop in loops if sum("addps" in name for name in loop) >= 16]
        assert summing, f"no vector loop for {cpu} and M={rows}"
        for loop in summing:
            multiplies = [name for name in loop if re.search("mul|madd|msub|^v?p?dp", name)]
            assert not multiplies, f"{cpu}, M={rows}: {multiplies}"
        assert re.search("mulps|fmadd", assembly), "the scale applies once, outside those loops"
