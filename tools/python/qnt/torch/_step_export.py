"""The MLIR of a decoder's step, from the cache where the model computes the same as before."""

from __future__ import annotations

import hashlib
import importlib.metadata
import re
from pathlib import Path
from typing import Any

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import _native
from .._cache import find_cache_file, read_text, write_text
from .._tensor import spell_scheme
from ._causal import Step
from ._export import Weights, donate, explaining_failures, flatten, make_stand_in, trace
from ._importer import to_mlir
from ._ranks import declare_grid
from ._weight import QuantizedWeight

ENTRY = "decoder"
# Few models treat this many tokens specially.
EXAMPLE_TOKENS = 3


class Digest(TorchDispatchMode):
    """Hashes the ops that run, and how they connect.

    That is ten times as fast as exporting. Unlike the model's class or config, it also shows
    hooks, patches and changed attributes.
    """

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.weights, self.hash = weights, hashlib.sha256()
        # The tensors are kept, so that no id comes twice.
        self.numbers: dict[int, tuple[int, torch.Tensor]] = {}

    def name(self, tensor: torch.Tensor) -> Any:
        if id(tensor) in self.numbers:
            return self.numbers[id(tensor)][0]
        self.numbers[id(tensor)] = (len(self.numbers), tensor)
        name = self.weights.names.get(id(tensor))
        if isinstance(weight := self.weights.tensors.get(name or ""), QuantizedWeight):
            name = f"{name} {weight.scheme} {weight.activations} {weight.is_transposed}"
        elif not name and not isinstance(tensor, FakeTensor):
            with _disable_current_modes():
                data = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
                self.hash.update(data.numpy())
        return name, tensor.shape, tensor.dtype

    def add(self, *values: Any) -> None:
        self.hash.update(repr(tree_map_only(torch.Tensor, self.name, values)).encode())

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **(kwargs or {}))
        if op != torch.ops.prim.device.default:
            self.add(op, args, kwargs, tree_leaves(results))
        return results


def spell_cache(cache: str) -> str:
    """A float type, or a scheme whose scales are all within rows."""
    if cache in ("f32", "f16", "bf16"):
        return cache
    scheme = spell_scheme(cache, False).replace("level = tensor", "level = block<[*]>")
    if re.search(r"block_tensor|block<\[[^]]*,|packed_\w+<", scheme):
        raise _native.Error(
            f"expected a cache of f32, f16, bf16 or a scheme whose scales and words lie within "
            f"rows, such as int8, fp8 or int4, but got {cache}"
        )
    return scheme


def describe_tools() -> str:
    sources = [path.stat().st_mtime_ns for path in sorted(Path(__file__).parent.glob("*.py"))]
    return repr(
        (
            torch.__version__,
            [d.version for d in importlib.metadata.distributions(name="torch-mlir")],
            sources,
        )
    )


def export_step(model: Any, context: int, batch: int, cache: str) -> tuple[str, Weights]:
    step, weights, format = Step(model, context), Weights(model), spell_cache(cache)
    grid = declare_grid("module {") if hasattr(model, "qnt_world") else ""
    device = model.device
    ids = torch.zeros((batch, EXAMPLE_TOKENS), dtype=torch.int64, device=device)
    inputs = (ids, *(torch.zeros(batch, dtype=torch.int32, device=device) for _ in range(2)))
    with step.prepared(), weights.standing_in():
        digest = Digest(weights)
        with explaining_failures(), FakeTensorMode(allow_non_fake_inputs=True) as fake, digest:
            outputs = step(*map(fake.from_tensor, inputs), ())
        digest.add(outputs)
        file = find_cache_file(digest.hash.hexdigest(), format, describe_tools() + grid)
        if text := read_text(file):
            return text, weights
        caches = tuple(make_stand_in(old.shape, old.dtype, device) for old in outputs[1:])
        dynamic = ({1: torch.export.Dim.DYNAMIC}, None, None, (None,) * len(caches))
        program = trace(step, (*inputs, caches), None, dynamic)
        graph, names = flatten(program, weights)
    arguments = graph.find_nodes(op="placeholder")[len(inputs) :]
    if len(names) != len(outputs):
        raise _native.Error(
            f"the model changes {names[-1]}, and a decoder holds only keys and values"
        )
    for index, node in enumerate(arguments[: len(caches)]):
        donate(node, f"{('keys', 'values')[index % 2]}{index // 2}", index + 1, format)
    text = to_mlir(graph, ENTRY, ["logits", *names[1:]], program.range_constraints)
    write_text(file, text)
    return text, weights
