# REQUIRES: numpy, mpi
# RUN: %cc -fno-sanitize=all -shared -fPIC -Wl,-soname,libcuda.so.1 %S/Inputs/driver.c -o %t.cuda.so
# RUN: %cc -fno-sanitize=all -shared -fPIC -Wl,-soname,libnccl.so.2 %S/Inputs/nccl.c -o %t.nccl.so
# RUN: %preload %python %s %t %mpi
"""The order of several ranks' calls of NCCL, against stand-ins for it and for the driver."""

import ctypes
import ctypes.util
import sys
from pathlib import Path

import numpy as np
from commands import run_tool
from native import Native
from programs import Program
from schemes import INT4

STEM, MPI, *LAUNCH = sys.argv[1:]
RANKS, STREAM = 4, 77


def run_rank():
    driver = ctypes.CDLL(f"{STEM}.cuda.so", ctypes.RTLD_GLOBAL)
    nccl = ctypes.CDLL(f"{STEM}.nccl.so")
    name = ctypes.util.find_library("mpich") if MPI == "mpich" else "libmpi.so.40"
    mpi = ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    mpi.MPI_Init(None, None)

    program = Program()
    x = program.argument(np.zeros((3, 128), "f4"))
    for columns in 256, 128, 512, 64:
        w = program.argument(np.zeros((columns, x.shape[1]), "f4"), weight=True)
        x = program.matmul(x, program.quantize(w, INT4), (3, columns))
    split = program.returns(x).after(f"--qnt-shard=ranks={RANKS} split=layers mpi={MPI}")
    native, buffer = Native(split, "--target=cuda", "--chip=sm_80"), np.zeros((6, 1 << 16))
    native.library.qnt_context_set_stream(native.context, ctypes.c_void_p(STREAM))

    def call():
        status = native.library.q_main(
            native.context, *(ctypes.c_void_p(row.ctypes.data) for row in buffer)
        )
        return native.library.qnt_context_error(native.context).decode() if status else ""

    # Only the first rank is refused its id, but all must hear of it.
    refuses = ctypes.c_int.in_dll(nccl, "refuses")
    refuses.value = 2
    assert "cannot start NCCL: unhandled system error" in (message := call()), message
    refuses.value = 0
    assert not call()
    ctypes.c_int.in_dll(driver, "isCapturing").value = 1
    assert not call()
    calls = (ctypes.c_char * 4096).in_dll(nccl, "calls").value.decode()
    Path(f"{STEM}.{calls.split()[1]}.txt").write_text(calls)
    mpi.MPI_Finalize()


if not LAUNCH:
    run_rank()
    sys.exit()

run_tool(*LAUNCH, "-n", RANKS, sys.executable, __file__, STEM, MPI)
logs = [Path(f"{STEM}.{rank}.txt").read_text().splitlines() for rank in range(RANKS)]
first, *sums = logs[0]
for rank, log in enumerate(logs):
    assert log == [first.replace("rank 0", f"rank {rank}"), *sums], logs
# A sum of f32 for each pair of matmuls, on the stream, and each after further kernels.
expected = [f"{3 * columns} of type 7 by 0 on {STREAM}" for columns in (128, 64)] * 2
assert [line.split(" after ")[0] for line in sums] == expected, sums
launched = [int(line.split()[-1]) for line in sums]
assert launched == sorted(set(launched)), sums
