"""This process among those that mpirun started."""

from __future__ import annotations

import atexit
import ctypes
import ctypes.util
import functools
import os
import re
import sys
import zlib
from typing import Any

import torch

from .. import _native
from .._arrays import NumPy, element_of, home_of
from .._functions import Kernel, Source, get_kernel

GRID = "ranks"
# MPICH's handles are these numbers, and Open MPI's the addresses of these symbols.
HANDLES = {
    "world": (0x44000000, "ompi_mpi_comm_world"),
    "int64": (0x4C00083A, "ompi_mpi_int64_t"),
    "max": (0x58000001, "ompi_mpi_op_max"),
}
# What a rank says in place of a step's digest, as its process ends.
LEAVING = 1 << 40


class World:
    def __init__(self) -> None:
        self.is_open_mpi = "OMPI_COMM_WORLD_SIZE" in os.environ
        name = (
            "libmpi.so.40"
            if self.is_open_mpi
            else ctypes.util.find_library("mpich") or "libmpi.so.12"
        )
        try:
            self.library = ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise _native.Error(
                f"split=True needs MPICH or Open MPI; install one ({error})"
            ) from None
        self.handles = {
            key: ctypes.c_void_p(
                ctypes.addressof(ctypes.c_char.in_dll(self.library, symbol))
                if self.is_open_mpi
                else number
            )
            for key, (number, symbol) in HANDLES.items()
        }
        self.is_ours = not self.ask("MPI_Initialized")
        if self.is_ours:
            serialized = 2
            self.ask("MPI_Init_thread", None, None, serialized)
        self.rank = self.ask("MPI_Comm_rank", self.handles["world"])
        self.size = self.ask("MPI_Comm_size", self.handles["world"])
        self.has_failed = False
        atexit.register(self.leave, os.getpid())

    def ask(self, function: str, *arguments: Any) -> int:
        answer = ctypes.c_int()
        getattr(self.library, function)(*arguments, ctypes.byref(answer))
        return answer.value

    def claim(self, device: torch.device) -> torch.device:
        """Ranks on one machine share its cores, and take a GPU each."""
        names = ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE")
        names = names if self.is_open_mpi else ("MPI_LOCALRANKID", "MPI_LOCALNRANKS")
        place, neighbors = int(os.environ.get(names[0], "0")), int(os.environ.get(names[1], "1"))
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(
                min(torch.get_num_threads(), max((os.cpu_count() or 1) // neighbors, 1))
            )
        if device.type != "cuda" or device.index is not None:
            return device
        if neighbors > torch.cuda.device_count():
            raise _native.Error(
                f"{neighbors} ranks share {torch.cuda.device_count()} GPUs; start one for each, "
                "or name each rank's device"
            )
        return torch.device("cuda", place)

    def find_range(self, number: int) -> tuple[int, int]:
        """The least and the greatest of the ranks' numbers."""
        given, found = (ctypes.c_int64 * 2)(-number, number), (ctypes.c_int64 * 2)()
        self.library.MPI_Allreduce(
            given, found, 2, *map(self.handles.get, ("int64", "max", "world"))
        )
        return -found[0], found[1]

    def agree(self, step: bytes) -> None:
        """Comes before each step. A rank that would wait for ever, or mix up two steps, fails."""
        least, greatest = (0, LEAVING) if self.has_failed else self.find_range(zlib.crc32(step))
        if least != greatest:
            self.has_failed = True
            raise _native.Error(
                "another rank has ended or failed; all must make the same calls"
                if greatest == LEAVING
                else "the ranks got different tokens; all must make the same calls"
            )

    def leave(self, process: int) -> None:
        """An error ends all ranks. `sys.last_value` is one that nothing caught."""
        if process != os.getpid() or self.ask("MPI_Finalized"):
            return
        sys.stdout.flush()
        sys.stderr.flush()
        if self.has_failed or hasattr(sys, "last_value") or self.find_range(LEAVING)[0] != LEAVING:
            print(
                f"error: rank {self.rank} ended before the others did", file=sys.stderr, flush=True
            )
            self.library.MPI_Abort(self.handles["world"], 1)
        if self.is_ours:
            self.library.MPI_Finalize()


@functools.cache
def join() -> World:
    return World()


def declare_grid(text: str) -> str:
    """Adds the ranks to the text of a module."""
    world = join()
    library = "OpenMPI" if world.is_open_mpi else "MPICH"
    head = f"""module attributes {{mpi.dlti = #dlti.map<"MPI:Implementation" = "{library}">}} {{
  shard.grid @{GRID}(shape = {world.size})"""
    return re.sub(r"^module \{", head, text, count=1, flags=re.MULTILINE)


@functools.cache
def compile_sum(home: NumPy, element: str) -> Kernel:
    kind = f"tensor<?x{element}>"
    text = f"""module {{
  func.func @sum(%x: {kind}) -> {kind} {{
    %y = shard.all_reduce %x on @{GRID} grid_axes = [0] : {kind} -> {kind}
    return %y : {kind}
  }}
}}"""
    return get_kernel(Source(declare_grid(text)), home.chip)


@torch.library.custom_op("qnt::all_reduce", mutates_args=())
def all_reduce(x: torch.Tensor) -> torch.Tensor:
    home, y = home_of(x), x.new_empty(x.shape)
    call = compile_sum(home, element_of(x.dtype)).native.call
    home.launch(call, [home.export(x.reshape(-1))], None, [y.view(-1)])
    return y


@all_reduce.register_fake
def _infer_sum(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.shape)
