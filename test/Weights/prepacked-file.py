# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %preload %python %s %targets
"""Named weights reach quant-run from a checkpoint, and C from a file that is mapped."""

import ctypes
import os
from pathlib import Path

import numpy as np
from cases import targets
from checkpoints import dequantize, save, translate
from commands import assert_refused, run_tool
from numpy.testing import assert_allclose

RNG = np.random.default_rng(0)
TEXT = """
func.func @f(%x: tensor<3x64xf32>, %sums: tensor<3x32xf32> {qnt.donate = 1},
             %w: tensor<32x64xf32> {qnt.weight = "up.weight"},
             %v: tensor<32x64xf32> {qnt.weight = "gate.weight"},
             %scale: f32 {qnt.weight = "factor"})
    -> (tensor<3x32xf32> {qnt.name = "gated"}, tensor<3x32xf32>) {
  %up = qnt.matmul %x, %w transpose_rhs : (tensor<3x64xf32>, tensor<32x64xf32>) -> tensor<3x32xf32>
  %gate = qnt.matmul %x, %v transpose_rhs
      : (tensor<3x64xf32>, tensor<32x64xf32>) -> tensor<3x32xf32>
  %y = arith.mulf %up, %gate : tensor<3x32xf32>
  %all = tensor.splat %scale : tensor<3x32xf32>
  %more = math.fma %y, %all, %sums : tensor<3x32xf32>
  return %y, %more : tensor<3x32xf32>, tensor<3x32xf32>
}"""
Path("f.mlir").write_text(TEXT)
floats = {name: RNG.standard_normal((32, 64), "f4") for name in ("up.weight", "gate.weight")}
save("floats.safetensors", floats | {"factor": np.array(3, "f4")})
translate("floats.safetensors", "--quantize=int4", "-o", "int4.safetensors")
translate("floats.safetensors", "--quantize=q8_0", "-o", "q8_0.safetensors")
x = RNG.standard_normal((3, 64), "f4")
np.save("x.npy", x)
np.save("zeros.npy", np.zeros((3, 32), "f4"))
RUN = ["quant-run", "f.mlir", "--entry=f", "--input=x.npy", "--input=zeros.npy"]


def expect(checkpoint):
    weights = dequantize(checkpoint)
    return (x @ weights["up.weight"].T) * (x @ weights["gate.weight"].T)


for checkpoint in ("floats.safetensors", "int4.safetensors"):
    for flags in [["--target=reference"], *targets()]:
        run_tool(*RUN, f"--weights={checkpoint}", *flags, "--output=y.npy", "--output=sums.npy")
        assert_allclose(np.load("sums.npy"), 3 * expect(checkpoint), rtol=1e-4, atol=1e-3)


class Library:
    def __init__(self, name, checkpoint, *flags):
        self.is_gpu = "--target=cuda" in flags
        run_tool(
            "quant-compile",
            "f.mlir",
            f"--weights={checkpoint}",
            *flags,
            "--emit=shared",
            "-o",
            f"{name}.so",
        )
        Path("step.c").write_text(f"""#include "{name}.h"
        qnt_status step(qnt_context *c, qnt_prepacked *w, float *x, float *y, void *state) {{
          _Static_assert(f_state_bytes >= 384 && f_out_gated_elements == 96, "");
          return f_step(c, state, w, x, y);
        }}""")
        run_tool(
            os.environ["CC"],
            "-Wall",
            "-Werror",
            "-shared",
            "-fPIC",
            "step.c",
            f"./{name}.so",
            "-o",
            f"{name}-step.so",
        )
        self.c = c = ctypes.CDLL(f"./{name}-step.so")
        c.qnt_context_create.restype = c.qnt_prepacked_create.restype = ctypes.c_void_p
        c.qnt_context_error.restype = ctypes.c_char_p
        self.context = ctypes.c_void_p(c.qnt_context_create())

    def upload(self, array):
        buffer = ctypes.c_void_p()
        assert not self.c.qnt_cuda_allocate(self.context, array.nbytes, ctypes.byref(buffer))
        assert not self.c.qnt_cuda_copy(self.context, buffer, array.ctypes, array.nbytes)
        return buffer

    def run(self, path):
        """Gives the output and the state after two steps, or the error."""
        c, weights = self.c, ctypes.c_void_p(self.c.qnt_prepacked_create())
        y, state = np.zeros((3, 32), "f4"), np.zeros(128, "f4")
        status = c.qnt_prepacked_load(self.context, weights, path.encode())
        assert status or self.is_gpu != (
            os.path.abspath(path) in Path("/proc/self/maps").read_text()
        )
        buffers = [self.upload(array) if self.is_gpu else array.ctypes for array in (x, y, state)]
        for _ in range(2):
            status = status or c.step(self.context, weights, *buffers)
        for array, buffer in zip((y, state), buffers[1:] * self.is_gpu, strict=False):
            assert not c.qnt_cuda_copy(self.context, array.ctypes, buffer, array.nbytes)
        c.qnt_prepacked_destroy(weights)
        assert os.path.abspath(path) not in Path("/proc/self/maps").read_text()
        return (
            c.qnt_context_error(self.context).decode()
            if status
            else (y, state[:96].reshape(3, 32) / 6)
        )


for number, flags in enumerate(targets()):
    for result in Library(f"target{number}", "int4.safetensors", *flags).run(
        f"target{number}.prepacked"
    ):
        assert_allclose(result, expect("int4.safetensors"), rtol=1e-4, atol=1e-3)
for name in ("floats", "q8_0", "int4"):
    library = Library(name, f"{name}.safetensors")
    for result in library.run(f"{name}.prepacked"):
        assert_allclose(result, expect(f"{name}.safetensors"), rtol=1e-4, atol=1e-3)
header = Path("int4.h").read_text()
assert "const float *in_x" in header and "float *out_gated" in header
assert "f_prepack(" not in header and "up_weight" not in header
run_tool("quant-compile", "f.mlir", "-o", "plain.o")
assert "const float *in_up_weight" in Path("plain.h").read_text()

# Weights for another machine are prepacked on this one.
for flags in (["--target=cuda"], ["--triple=aarch64-linux-gnu", "--cpu=neoverse-v2"]):
    run_tool("quant-compile", "f.mlir", "--weights=int4.safetensors", *flags, "-o", "other.o")
    assert Path("other.prepacked").stat().st_size > 2 * 32 * 64 // 2

good = Path("int4.prepacked").read_bytes()
for message, data in [
    ("holds no prepacked weights", b""),
    ("holds no prepacked weights", Path("int4.safetensors").read_bytes()),
    ("another version", good[:17] + b"!" + good[18:]),
    ("cut short or damaged", good[:-1]),
    ("cut short or damaged", good[:72] + b"\1" + good[73:]),
    ("no layout with fingerprint", Path("q8_0.prepacked").read_bytes()),
]:
    Path("bad.prepacked").write_bytes(data)
    assert message in (error := library.run("bad.prepacked")), error
    assert "quant-compile --weights" in error
assert "cannot read 'absent'" in library.run("absent")

save("bad.safetensors", {"up.weight": floats["up.weight"].T.copy(), "factor": np.array(3, "i4")})
COMPILE = ["quant-compile", "f.mlir", "-o", "new.o"]
for message in (
    "'up.weight' has shape [64, 32], but the argument has [32, 64]",
    "'gate.weight' is missing",
    "'factor' is i32, but the argument is f32",
):
    for command in (RUN, COMPILE):
        assert_refused(message, *command, "--weights=bad.safetensors")
    assert_refused(message, "quant-opt", "f.mlir", "--qnt-bind-weights=file=bad.safetensors")
assert_refused(
    "add -o FILE", "quant-compile", "f.mlir", "--emit=llvm", "--weights=int4.safetensors"
)
assert_refused(
    "input", *RUN, "--weights=int4.safetensors", "--output=int4.safetensors", "--output=y.npy"
)
run_tool("quant-opt", "f.mlir", "--qnt-bind-weights=file=int4.safetensors", "-o", "f.mlir")
assert_refused("'up.weight' is f32, but the argument is int4", *RUN, "--weights=floats.safetensors")
Path("f.mlir").write_text(TEXT.replace(' = "factor"', ""))
assert_refused(
    "argument 4 of @f is a weight that no checkpoint", *COMPILE, "--weights=int4.safetensors"
)
