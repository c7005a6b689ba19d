# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s && rm -rf %t
"""No tool loses a file: outputs appear together, and what they replace keeps its mode and links."""

import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
from commands import assert_refused, run_tool

SOURCE = """func.func @main() -> tensor<2xf32> {
  %c = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  return %c : tensor<2xf32>
}
"""
# What makes each tool write a file, but for the file's stem, and then its extension.
WRITERS = [
    (["quant-opt", "-o"], ".mlir"),
    (["quant-compile", "--emit=asm", "-o"], ".s"),
    (["quant-run", "--output"], ".npy"),
    (["quant-translate", "-o"], ".gguf"),
]


def put(name, text="earlier"):
    Path(name).write_text(text)
    return Path(name)


os.umask(0o022)
source = put("source.mlir", SOURCE)
marked = put("marked.mlir", "\ufeff" + SOURCE)
broken = put("broken.mlir", SOURCE.replace("return %c", "return %d"))
odd = Path(os.fsdecode(b"100%% a,b:'c\xff"))
odd.mkdir()

for (tool, *flags), extension in WRITERS:

    def write(path, given=source, tool=tool, flags=flags):
        run_tool(tool, given, *flags, path)
        return Path(path).read_bytes()

    right = write(f"plain{extension}")
    assert os.stat(f"plain{extension}").st_mode & 0o777 == 0o644
    assert write(f"marked-out{extension}", marked) == right, tool
    assert write(odd / f"{'%' * 240}{extension}") == right
    assert_refused("undeclared SSA value", tool, broken, *flags, put(f"kept{extension}"))

    private = put(f"private{extension}")
    private.chmod(0o600)
    assert write(private) == right and private.stat().st_mode & 0o777 == 0o600

    for target in put(f"target{extension}"), Path(f"missing{extension}"):
        link = Path(f"link-{target}")
        link.symlink_to(target)
        assert write(link) == target.read_bytes() == right and link.is_symlink()

    first, second = put(f"first{extension}", "earlier" * 9999), Path(f"second{extension}")
    second.hardlink_to(first)
    assert write(second) == first.read_bytes() == right and first.samefile(second)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))

    assert_refused("can't write", tool, source, *flags, first, preexec_fn=fill_disk)
    assert_refused("is a folder", tool, source, *flags, shutil.copytree(odd, f"dir{extension}"))

# Only quant-opt may replace its input, under any name.
Path("alias.mlir").symlink_to(source)
assert_refused("is an input", "quant-compile", source, "--emit=asm", "-o", "alias.mlir")
assert_refused("is an input", "quant-run", source, "--output=alias.mlir")
assert_refused("input", "quant-translate", source, "-o", "alias.mlir")
long = put("long.mlir", "".join(f"func.func @f{i}() {{ return }}\n" for i in range(2000)))
run_tool("quant-opt", long, "-o", long)
assert long.read_text().count("func.func") == 2000

twice = put("twice.mlir", "func.func @main(%x: f32) -> (f32, f32) { return %x, %x : f32, f32 }")
np.save("x.npy", np.float32(1))
command = ["quant-run", twice, "--input=x.npy", "--output=kept.npy"]
assert_refused("is an input", *command, "--output=./x.npy")
assert_refused("named twice", *command, "--output=./kept.npy")
assert_refused("can't write", *command, "--output=nowhere/y.npy")

# A header is replaced only if it is one of ours.
command = ["quant-compile", source, "--prefix=q_", "-o", "w.o"]
run_tool(*command)
run_tool(*command)
put("w.h", "// mine")
assert_refused("won't overwrite 'w.h'", *command)
run_tool(*command, "--header=other.h")
assert Path("w.h").read_text() == "// mine"

with put("log").open("a") as log:
    subprocess.run(["quant-opt", source, "-o", "/dev/stdout"], stdout=log, check=True)
assert Path("log").read_text().startswith("earliermodule")


def interrupt(number, disposition):
    """Sends the signal once quant-opt is writing. Its remarks fill a pipe, and so it waits."""
    process = subprocess.Popen(
        ["quant-opt", long, "--mlir-print-ir-after-all", *["--cse"] * 9, "-o", put("out.mlir")],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, disposition),
    )
    while not any(Path().glob("out.mlir.*")):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(number)
    process.communicate()
    return process.returncode, Path("out.mlir").read_text() == "earlier"


for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
    assert interrupt(number, signal.SIG_IGN) == (0, False)
    assert interrupt(number, signal.SIG_DFL) == (-number, True)
assert not any(Path().rglob("*.tmp"))
