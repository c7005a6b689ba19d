"""The backend of `torch.compile`."""

from __future__ import annotations

import collections
import functools
import logging
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from .. import _native
from ._decompositions import get_decompositions
from ._graph import Unsupported, describe, find_line, has_shape, name_op, value_of
from ._partition import assign_stages, list_left
from ._stage import Stage

logger = logging.getLogger("qnt.torch")


def find_device(graph: Graph) -> torch.device:
    values = tree_leaves([value_of(node) for node in graph.nodes])
    devices = [value.device for value in values if isinstance(value, torch.Tensor)]
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def can_donate(write: Node, stages: dict[Node, int]) -> bool:
    """Whether one stage makes an input's new value, and no other reads its old one."""
    target, value = write.args[:2]
    old, new = value_of(target), value_of(value)
    return (
        target.op == "placeholder"
        and stages[value] % 2 == 1
        and all(stages[user] == stages[value] for user in target.users if user is not write)
        and old.dtype == new.dtype
        and has_shape(new, old.shape)
    )


def as_function(stage: Stage) -> Callable[..., Any]:
    """FX would look a method up by its qualified name."""

    def run_stage(*values: Any) -> Any:
        return stage(*values)

    return run_stage


def assemble(module: GraphModule, left: dict[Node, str], device: torch.device) -> GraphModule:
    """The graph with a call in place of each of our stages."""
    stages = assign_stages(module.graph, left)
    members = collections.defaultdict(list)
    writes = collections.defaultdict(list)
    for node, number in stages.items():
        if node.target == torch.ops.aten.copy_.default and can_donate(node, stages):
            writes[stages[node.args[1]]].append(node)
            left[node] = ""
        else:
            members[number].append(node)
    graph, copies = Graph(), dict[Node, Node]()
    for number, nodes in sorted(members.items()):
        if number % 2 == 0:
            for node in nodes:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            continue
        stage = Stage(nodes, writes[number], device)
        call = graph.call_function(as_function(stage), tuple(copies[node] for node in stage.inputs))
        for index, node in enumerate(stage.outputs):
            copies[node] = graph.call_function(operator.getitem, (call, index))
        copies |= {write: copies[write.args[0]] for write in writes[number]}
    return GraphModule(module, graph)


def explain(graph: Graph, left: dict[Node, str]) -> str:
    nodes = [node for node in graph.nodes if node.op == "call_function"]
    compiled = sum(node not in left for node in nodes)
    reasons = collections.Counter(f"{describe(node)}: {why}" for node, why in left.items() if why)
    lines = [f"  {line}" + f" ({count} times)" * (count > 1) for line, count in reasons.items()]
    return "\n".join(
        [f"qnt compiled {compiled} ops, and left {reasons.total()} to PyTorch", *lines]
    )


def compile_graph(tells: bool, module: GraphModule, _: Any) -> Callable[..., Any]:
    graph, refused = module.graph, dict[str, str]()
    graph.eliminate_dead_code()
    device = find_device(graph)
    while True:
        left = list_left(graph, device, refused)
        try:
            compiled = assemble(module, left, device)
            break
        except Unsupported as error:
            # A stage has copies of the nodes. If it blames none, PyTorch runs them all.
            blamed = {(name_op(node), find_line(node)) for node in error.nodes}
            ours = [node for node in graph.nodes if node.op == "call_function" and node not in left]
            causes = [node for node in ours if (name_op(node), find_line(node)) in blamed] or ours
            refused |= {node.name: error.reason for node in causes}
    logger.info("%s", report := explain(graph, left))
    if tells:
        print(report, file=sys.stderr)
    boxed: Callable[..., Any] = make_boxed_func(compiled.forward)
    return boxed


def compile_dynamo_graph(
    module: GraphModule, inputs: Sequence[Any], options: dict[str, Any]
) -> Any:
    if unknown := set(options) - {"explain"}:
        raise _native.Error(f"unknown options {sorted(unknown)}; expected only 'explain'")
    compiler = functools.partial(compile_graph, bool(options.get("explain")))
    decompositions = dict(get_decompositions())
    return aot_autograd(
        fw_compiler=compiler, decompositions=decompositions, keep_inference_input_mutations=True
    )(module, inputs)
