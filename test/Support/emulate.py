"""Runs a Program as an object file, under QEMU or with AMX's instructions trapped."""

import functools
import tempfile
import threading
from pathlib import Path

import numpy as np
from commands import attempt, run_tool

ROOT = Path(__file__).parents[2]
SCRATCH = tempfile.TemporaryDirectory()
BUILDING = threading.Lock()
DRIVER = """
#include "program.h"
#include <stdio.h>
#include <stdlib.h>

static void *load(const char *name, size_t bytes) {{
  void *data = malloc(bytes + 1);
  FILE *file = fopen(name, "rb");
  if (file && fread(data, 1, bytes, file) != bytes)
    abort();
  return data;
}}

int main(void) {{
  qnt_context *context = qnt_context_create();
  int64_t extents[64];
  {setup}
  if ({calls}) {{
    fputs(qnt_context_error(context), stderr);
    return 1;
  }}
  {writes}
  return 0;
}}
"""


@functools.cache
def build_runtime(arch):
    folder = Path(SCRATCH.name, arch)
    folder.mkdir()
    sources = sorted((ROOT / "lib" / "Runtime").glob("*.cpp"))
    flags = ["-std=c++17", "-O1", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-c"]
    command = [f"{arch}-linux-gnu-g++", *flags, f"-I{ROOT}/include", *sources]
    run_tool(*command, cwd=folder)
    return sorted(folder.glob("*.o"))


def write_driver(program, outputs):
    """The program's arguments must be plain tensors or indices."""
    arguments, sizes = [], []
    for index, numbers in enumerate(program.list_sizes(program.inputs)):
        if not program.parameters[index].is_scalar:
            arguments.append(f'load("in{index}", {program.inputs[index].nbytes})')
        arguments += map(str, numbers)
        sizes += map(str, numbers)
    buffers, dynamic = iter(range(len(outputs))), 0
    for value in program.results:
        arguments += [f"out{next(buffers)}" for _ in value.elements]
        arguments += [f"extents[{dynamic + i}]" for i in range(value.shape.count(None))]
        dynamic += value.shape.count(None)
    calls = [f"q_main({', '.join(['context', *arguments])})"]
    if dynamic:
        calls.insert(0, f"q_main_extents({', '.join(['context', *sizes, 'extents'])})")
    sized = [(f"out{index}", array.nbytes) for index, array in enumerate(outputs)]
    return DRIVER.format(
        setup="".join(f"void *{name} = malloc({size} + 1);" for name, size in sized),
        calls=" || ".join(calls),
        writes="".join(
            f'fwrite({name}, 1, {size}, fopen("{name}", "wb"));' for name, size in sized
        ),
    )


def emulate(program, arch, cpu, machine="max"):
    """Compiles for `cpu`, and runs on QEMU's `machine`. Returns the outputs, or else the error.

    The machine "amx" is this one with Inputs/amx.c, and "host" this one as it is.
    """
    with BUILDING:
        runtime = build_runtime(arch)
    like = program.reference()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.mlir").write_text(str(program))
        (folder / "driver.c").write_text(write_driver(program, like))
        for index, array in enumerate(program.inputs):
            (folder / f"in{index}").write_bytes(array.tobytes())
        target = [f"--triple={arch}-linux-gnu", f"--cpu={cpu}", "--prefix=q_"]
        link = ["driver.c", "program.o", *runtime, "-static", "-pthread", "-o", "program"]
        if machine == "amx":
            link += ["-O2", ROOT / "test/Support/Inputs/amx.c", "-Wl,--wrap=qnt_rt_require_cpu"]
        launcher = [] if machine in ("amx", "host") else [f"qemu-{arch}", "-cpu", machine]
        for command in (
            ["quant-compile", "program.mlir", *target, "-o", "program.o"],
            [f"{arch}-linux-gnu-gcc", *link],
            [*launcher, "./program"],
        ):
            done = attempt(*command, cwd=folder)
            if done.returncode:
                return f"{command[0]} exited with {done.returncode}: {done.stderr}"
        return [
            np.frombuffer((folder / f"out{index}").read_bytes(), array.dtype).reshape(array.shape)
            for index, array in enumerate(like)
        ]
