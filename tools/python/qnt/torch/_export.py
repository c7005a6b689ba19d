"""Exporting a module as MLIR, with its weights outside."""

from __future__ import annotations

import contextlib
import gc
import itertools
import traceback
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Node

from .. import _native
from ._bitnet import with_ternary_layers
from ._decompositions import get_decompositions
from ._graph import Argument, Builder, find_own_line, store_as, value_of
from ._importer import to_mlir
from ._layers import find_holders
from ._weight import QuantizedWeight


def make_stand_in(shape: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
    """A tensor to trace with, which takes no memory."""
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


class Weights:
    """A module's state while it is traced, when plain floats stand in for quantized weights."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        # By their first names in the `state_dict`.
        self.tensors: dict[str, torch.Tensor] = {}
        # By the id of what the trace sees.
        self.names: dict[int, str] = {}

    def add(self, name: str, tensor: torch.Tensor, seen: torch.Tensor) -> None:
        if self.names.setdefault(id(seen), name) == name:
            self.tensors[name] = tensor

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo, torch.no_grad(), warnings.catch_warnings():
            # These are about PyTorch's use of its own functions.
            warnings.simplefilter("ignore", FutureWarning)
            # A trace makes millions of objects, and few of them are garbage.
            if gc.isenabled():
                gc.disable()
                undo.callback(gc.enable)
            undo.enter_context(with_ternary_layers(self.module))
            for holders in find_holders(self.module).values():
                path, owner, attribute = holders[0]
                seen = tensor = owner._parameters[attribute]
                if isinstance(tensor, QuantizedWeight):
                    floats = make_stand_in(tensor.shape, tensor.dtype, tensor.device)
                    seen = nn.Parameter(floats, requires_grad=False)
                    for _, holder, key in holders:
                        undo.callback(holder._parameters.__setitem__, key, tensor)
                        holder._parameters[key] = seen
                self.add(f"{path}.{attribute}".lstrip("."), tensor, seen)
            for path, owner in self.module.named_modules():
                for key, buffer in owner._buffers.items():
                    if buffer is not None and key not in owner._non_persistent_buffers_set:
                        self.add(f"{path}.{key}".lstrip("."), buffer, buffer)
            yield


def declare_weight(node: Node, name: str, tensor: torch.Tensor) -> None:
    node.meta["qnt.argument"] = Argument(name, True, None, getattr(tensor, "activations", None))
    if not isinstance(tensor, QuantizedWeight):
        return
    store_as(node, tensor.scheme)
    if tensor.is_transposed:
        # The argument is [N, K], as in checkpoints.
        users = list(node.users)
        node.meta["val"] = value_of(node).t()
        for user in users:
            user.replace_input_with(node, Builder(user).aten(torch.ops.aten.t.default, node))


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except _native.Error:
        raise
    except Exception as error:
        line = find_own_line(traceback.format_exc())
        place = f" at {line[0]}:{line[1]}" if line else ""
        cause = f"{type(error).__name__}: {error}"
        raise _native.Error(f"PyTorch can't trace the module{place}: {cause}") from error


def trace(module: nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> Any:
    with explaining_failures():
        program = torch.export.export(
            module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False
        )
        return program.run_decompositions(dict(get_decompositions()))


def flatten(program: Any, weights: Weights) -> tuple[Graph, list[str]]:
    """A graph from the inputs, the state and the weights, to the outputs and the new state.

    Also gives the names of its results.
    """
    graph, signature = program.graph, program.graph_signature
    output = graph.output_node()
    outputs = list(zip(signature.output_specs, output.args[0], strict=True))
    results = [
        value
        for spec, value in outputs
        if spec.kind == OutputKind.USER_OUTPUT and value is not None
    ]
    if not all(isinstance(result, Node) for result in results):
        raise _native.Error("expected the module to return tensors, but it returns a constant")
    names = [""] * len(results)
    changed = {spec.target: value for spec, value in outputs if spec.kind != OutputKind.USER_OUTPUT}
    state = program.state_dict | program.constants
    inputs, held, named = [], [], dict[str, Node]()
    for spec, node in zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True):
        target = spec.target or node.name
        name = weights.names.get(id(state.get(spec.target)))
        node.meta["qnt.argument"] = Argument(
            target, result=len(results) if target in changed else None
        )
        if target in changed:
            results.append(changed[target])
            names.append(target)
        if spec.kind == InputKind.USER_INPUT and isinstance(
            value_of(node), torch.Tensor | torch.SymInt
        ):
            inputs.append(node)
        elif target in changed:
            held.append(node)
        elif name and node.users and named.setdefault(name, node) is node:
            continue
        elif name and node.users:
            Builder(node).replace(named[name])
        elif node.users:
            # No checkpoint has it, so it becomes a constant.
            program.graph_module.register_buffer(
                key := f"constant_{node.name}", state[target].detach().cpu()
            )
            with graph.inserting_before(min(node.users)):
                constant = graph.get_attr(key)
            constant.meta["val"] = value_of(node)
            Builder(node).replace(constant)
        else:
            graph.erase_node(node)
    output.args = (tuple(results),)
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for node in itertools.chain(inputs, held, named.values()):
        first.prepend(node)
    for name, node in named.items():
        declare_weight(node, name, weights.tensors[name])
    return graph, names


def donate(node: Node, name: str, result: int, format: str) -> None:
    node.meta["qnt.argument"] = replace(node.meta["qnt.argument"], name=name, result=result)
    store_as(node, format)


def export(
    module: nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
) -> str:
    """The module as MLIR's @main, with `torch.export`'s arguments.

    It takes the inputs, the buffers that the module changes, and then the weights, each under its
    name in the `state_dict`. It gives the outputs and then all that is changed, which is donated.
    """
    weights = Weights(module)
    with weights.standing_in():
        program = trace(module, args, kwargs, dynamic_shapes)
        graph, names = flatten(program, weights)
    return to_mlir(graph, "main", names, program.range_constraints)
