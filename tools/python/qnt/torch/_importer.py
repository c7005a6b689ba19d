"""From a graph of ATen ops to MLIR's text, through torch-mlir."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from .. import _native
from .._tools import run_tool
from ._graph import (
    DIALECT_OP,
    EXTENT,
    Builder,
    Unsupported,
    find_line,
    get_stored,
    name_op,
    spell_type,
    to_static,
    value_of,
)
from ._ranks import declare_grid
from ._rewrites import draws_numbers, rewrite

# The ops of `arith` for sympy's, on extents.
ARITHMETIC = {"Add": "addi", "Mul": "muli", "FloorDiv": "floordivsi", "CleanDiv": "floordivsi"}
ARITHMETIC |= {"Mod": "remsi", "Max": "maxsi", "Min": "minsi"}
# Our ops pass through torch-mlir under this prefix. It reads `math` only once it has made some.
DISGUISE = "qnt.passing."
# Says that PyTorch broadcasts only extents that it knows to be 1.
STRICT_SHAPES = "torch.assume_strict_symbolic_shapes"
FIRST_STEPS = "torchdynamo-export-to-torch-backend-pipeline"
TO_LINALG = "builtin.module(torch-backend-to-linalg-on-tensors-backend-pipeline)"
# torch-mlir's pipeline is stopped here, since the function has its final types already.
LAST_STEPS = "torch-func-backend-type-conversion"


@functools.cache
def require_torch_mlir() -> Any:
    try:
        import torch_mlir.fx
        import torch_mlir.passmanager
    except ImportError as error:
        raise _native.Error(
            f"compiling PyTorch's graphs needs torch-mlir ({error}); "
            "run: pip install 'quant-mlir[models]'"
        ) from error
    return torch_mlir


def can_compute(expression: sympy.Expr) -> bool:
    """Whether it is integer arithmetic on the extents of arguments."""
    if expression.is_Symbol:
        return str(expression).startswith("s")
    if expression.is_Pow:
        return bool(expression.exp.is_Integer and expression.exp > 0) and can_compute(
            expression.base
        )
    return bool(expression.is_Integer) or (
        type(expression).__name__ in ARITHMETIC and all(map(can_compute, expression.args))
    )


def find_symbols(placeholders: Sequence[Node]) -> dict[sympy.Expr, tuple[Node, int | None]]:
    """For each dynamic extent, an argument and its axis, or an argument that is the number."""
    places: dict[sympy.Expr, tuple[Node, int | None]] = {}
    for node in placeholders:
        value = value_of(node)
        extents = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
        for axis, extent in extents:
            if to_static(extent) is None:
                places.setdefault(extent.node.expr, (node, axis))
    return places


class Importer:
    """Has torch-mlir import the graph, puts our ops in, and then has it lower its own."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.library = require_torch_mlir()
        self.ir, self.graph, self.name = self.library.ir, graph, name
        self.context = self.ir.Context()
        self.context.allow_unregistered_dialects = True
        self.library.dialects.torch.register_dialect(self.context)
        self.placeholders = graph.find_nodes(op="placeholder")
        self.symbols = find_symbols(self.placeholders)
        # The values of nodes and of extents, in upstream's types and ours.
        self.values: dict[Any, Any] = {}

    def locate(self, node: Node) -> Any:
        if node.op != "call_function":
            return self.ir.Location.unknown()
        line = find_line(node)
        place = self.ir.Location.file(*line, 1) if line else self.ir.Location.unknown()
        return self.ir.Location.name(name_op(node), place)

    def create(self, name: str, result: Any, *operands: Any, **attributes: str) -> Any:
        parsed = {key: self.ir.Attribute.parse(text) for key, text in attributes.items()}
        types = (
            [self.ir.Type.parse(result) if isinstance(result, str) else result] if result else []
        )
        op = self.ir.Operation.create(name, types, list(operands), parsed)
        return op.result if result else None

    def get_builtin(self, node: Node, imported: Any) -> Any:
        if node in self.values:
            return self.values[node]
        return self.create("torch_c.to_builtin_tensor", spell_type(node), imported)

    def compute(self, expression: sympy.Expr) -> Any:
        """An extent as an `index`. All that are equal are then one value."""
        if expression not in self.values:
            self.values[expression] = self._compute(expression)
        return self.values[expression]

    def _compute(self, expression: sympy.Expr) -> Any:
        if expression.is_Integer:
            return self.create("arith.constant", "index", value=f"{expression} : index")
        if expression in self.symbols:
            node, axis = self.symbols[expression]
            tensor = self.values[node]
            if axis is None:
                return tensor
            return self.create("tensor.dim", "index", tensor, self.compute(sympy.Integer(axis)))
        if expression.is_Symbol:
            # It may show only in an extent such as 2 * s + 1.
            for whole in self.symbols:
                factor = whole.coeff(expression)
                if (
                    factor.is_Integer
                    and factor
                    and (rest := whole - factor * expression).is_Integer
                ):
                    scaled = self.create("arith.subi", "index", *map(self.compute, (whole, rest)))
                    return self.create("arith.divsi", "index", scaled, self.compute(factor))
        if expression.is_Symbol or not can_compute(expression):
            raise Unsupported(f"the extent {expression} doesn't follow from the arguments' shapes")
        name, terms = ARITHMETIC.get(type(expression).__name__), expression.args
        if expression.is_Pow:
            name, terms = "muli", [expression.base] * int(expression.exp)
        join = functools.partial(self.create, f"arith.{name}", "index")
        return functools.reduce(join, map(self.compute, terms))

    def check_ranges(self, ranges: dict[Any, Any]) -> None:
        """The graph was traced for these alone. A least extent of 2 only stands for any."""
        for expression, (node, axis) in self.symbols.items():
            bounds = ranges.get(expression)
            for predicate, words, bound in (
                ((5, "least", bounds.lower), (3, "most", bounds.upper)) if bounds else ()
            ):
                if bound.is_Integer and bound > 2:
                    operands = self.compute(expression), self.compute(bound)
                    holds = self.create(
                        "arith.cmpi", "i1", *operands, predicate=f"{predicate} : i64"
                    )
                    what = node.name if axis is None else f"extent {axis} of {node.name}"
                    message = f'"{what} must be at {words} {bound}, as it was exported"'
                    self.create("cf.assert", None, holds, msg=message)

    def to_torch_integer(self, index: Any) -> Any:
        return self.create(
            "torch_c.from_i64", "!torch.int", self.create("arith.index_cast", "i64", index)
        )

    def retype_arguments(self) -> None:
        for node, argument in zip(self.placeholders, self.body.arguments, strict=True):
            self.values[node], imported = argument, argument.type
            is_tensor = isinstance(value_of(node), torch.Tensor)
            argument.set_type(self.ir.Type.parse(spell_type(node) if is_tensor else "index"))
            if is_tensor and not get_stored(node):
                seen = self.create("torch_c.from_builtin_tensor", imported, argument)
                argument.replace_all_uses_except(seen, seen.owner.operation)

    def retype_results(self) -> None:
        terminator = self.body.operations[-1]
        with self.ir.InsertionPoint(terminator):
            for index, node in enumerate(self.graph.output_node().args[0]):
                terminator.operands[index] = self.get_builtin(node, terminator.operands[index])

    def replace(self, node: Node, op: Any) -> None:
        if node.target == EXTENT:
            op.result.replace_all_uses_with(
                self.to_torch_integer(self.compute(value_of(node).node.expr))
            )
            return
        ours, imported = node.meta["qnt.op"], op.operands[0].owner.operands
        operands = list(map(self.get_builtin, node.args[0], imported))
        if ours.takes_sizes:
            extents = value_of(node).shape
            operands += [self.compute(n.node.expr) for n in extents if to_static(n) is None]
        result = self.create(DISGUISE + ours.name, spell_type(node), *operands, **ours.attributes)
        self.values[node] = result
        if not get_stored(node):
            result = self.create("torch_c.from_builtin_tensor", op.result.type, result)
        op.result.replace_all_uses_with(result)

    def insert_our_ops(self) -> None:
        nodes = [node for node in self.graph.nodes if node.target in (DIALECT_OP, EXTENT)]
        names = {"torch.qnt.dialect_op", "torch.qnt.extent"}
        ops = [
            op
            for op in self.body
            if op.operation.name == "torch.operator" and op.attributes["name"].value in names
        ]
        for node, op in zip(nodes, ops, strict=True):
            with self.ir.InsertionPoint(op), op.location:
                try:
                    self.replace(node, op)
                except Unsupported as error:
                    raise Unsupported(error.reason, [node]) from None
        for op in reversed(ops):
            lists = [operand.owner for operand in op.operands]
            for dead in (op, *lists):
                dead.erase()

    def describe_signature(self, function: Any, results: Sequence[str]) -> None:
        ir, returned = self.ir, self.body.operations[-1].operands
        function.attributes["function_type"] = ir.TypeAttr.get(
            ir.FunctionType.get(list(self.body.arguments.types), [value.type for value in returned])
        )
        arguments = []
        for argument in (node.meta["qnt.argument"] for node in self.placeholders):
            key = "qnt.weight" if argument.is_weight else "qnt.name"
            arguments.append({key: ir.StringAttr.get(argument.name)})
            if argument.result is not None:
                arguments[-1]["qnt.donate"] = ir.Attribute.parse(f"{argument.result} : i64")
        named = [{"qnt.name": ir.StringAttr.get(name)} if name else {} for name in results]
        for key, entries in (("arg_attrs", arguments), ("res_attrs", named)):
            function.attributes[key] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, entries)))
        function.attributes[STRICT_SHAPES] = ir.UnitAttr.get()

    def refuse(self, text: str) -> Unsupported:
        reason = ": ".join(
            filter(None, ("torch-mlir doesn't lower it", get_message(text).partition(": %")[0]))
        )
        return blame(self.graph.nodes, text, reason)

    def convert(self, module: Any, steps: str) -> Any:
        """In another process, since some ops crash torch-mlir."""
        tool = Path(self.library._mlir_libs.__file__).with_name("torch-mlir-opt")
        flags = [
            "--allow-unregistered-dialect",
            "--mlir-print-debuginfo",
            f"--pass-pipeline={steps}",
        ]
        text = module.operation.get_asm(enable_debug_info=True)
        try:
            return self.ir.Module.parse(run_tool(tool, *flags, text=text))
        except _native.Error as error:
            raise self.refuse(str(error)) from None

    def lower(self, module: Any) -> Any:
        manager = self.library.passmanager.PassManager
        steps = (
            str(manager.parse(TO_LINALG))
            .partition(LAST_STEPS)[0]
            .replace("(", f"({FIRST_STEPS},", 1)
        )
        module = self.convert(module, f"{steps}canonicalize)")
        self.body = module.body.operations[0].regions[0].blocks[0]
        for op in self.body:
            if op.operation.name.startswith("torch_c.to_"):
                source = op.operands[0].owner
                if getattr(source, "name", "").startswith("torch_c.from_"):
                    op.result.replace_all_uses_with(source.operands[0])
        manager.parse("builtin.module(canonicalize)").run(module.operation)
        left = [op for op in self.body if op.operation.name.startswith("torch")]
        # Constants, lists and casts are there only for the ops that take them.
        causes = [
            op for op in left if not re.match(r"torch(_c|.constant|.prim\.)", op.operation.name)
        ]
        if left:
            raise self.refuse("\n".join(str(op.location) for op in causes or left))
        del module.body.operations[0].attributes[STRICT_SHAPES]
        return module

    def run(self, results: Sequence[str], ranges: dict[Any, Any]) -> str:
        library = self.library.extras.fx_importer
        with self.context, self.ir.Location.unknown():
            # This loads the dialect of the casts. One that is made before would stay unknown.
            self.library.passmanager.PassManager.parse(TO_LINALG).run(
                self.ir.Module.create().operation
            )
            importer = library.FxImporter(context=self.context)
            started: list[Node] = []

            def locate(_: Any, node: Node) -> Any:
                started[:] = [node]
                return self.locate(node)

            def format_shape(_: Any, shape: Any) -> str:
                """A symbol may have turned out to be a constant."""
                return ",".join("?" if n is None else str(n) for n in map(to_static, shape))

            methods = {"get_node_location": locate, "format_asm_shape": format_shape}
            cache = type("Cache", (library.ContextCache,), methods)
            importer._cc = cache(self.context, py_attr_tracker=importer._py_attr_tracker)
            try:
                function = importer.import_stateless_graph(self.graph, func_name=self.name)
            except Exception as error:
                raise Unsupported(f"torch-mlir can't import it: {error}", started) from error
            self.body = function.regions[0].blocks[0]
            with self.ir.InsertionPoint(self.body.operations[0]):
                self.retype_arguments()
                self.check_ranges(ranges)
            self.insert_our_ops()
            self.retype_results()
            self.describe_signature(function, results)
            # Text, since torch-mlir's bytecode may be newer than MLIR 22 reads.
            return str(self.lower(importer.module).operation.get_asm(enable_debug_info=True))


def get_message(error: object) -> str:
    """That of the first diagnostic, without its location."""
    return re.sub(
        r'^(loc\(.*?\)|"[^ ]*|unknown): ', "", str(error).partition("error: ")[2].partition("\n")[0]
    )


def blame(nodes: Iterable[Node], diagnostics: str, reason: str) -> Unsupported:
    """Finds the nodes that diagnostics are about, by the name and the line in their locations."""

    def is_meant(node: Node) -> bool:
        line = find_line(node)
        return f'"{name_op(node)}"' in diagnostics and (not line or f":{line[1]}:1" in diagnostics)

    meant = [node for node in nodes if node.op == "call_function" and is_meant(node)]
    return Unsupported(reason if meant else get_message(diagnostics) or reason, meant)


def to_mlir(graph: Graph, name: str, results: Sequence[str], ranges: dict[Any, Any]) -> str:
    """Changes the graph. Each placeholder must have a `qnt.argument`."""
    for node in list(graph.nodes):
        value = value_of(node)
        if draws_numbers(node):
            raise Unsupported("it draws random numbers; pass them in, or call eval()", [node])
        if isinstance(value, torch.SymInt) and can_compute(value.node.expr) and node.users:
            anchor = (
                node if node.op != "placeholder" else graph.find_nodes(op="placeholder")[-1].next
            )
            node.replace_all_uses_with(Builder(anchor).extent(value))
    rewrite(graph)
    text = Importer(graph, name).run(results, ranges).replace(f'= "{DISGUISE}', '= "')
    if '"shard.all_reduce"' in text:
        text = declare_grid(text)
    try:
        return run_tool("quant-opt", "--cse", "--mlir-print-debuginfo", text=text)
    except _native.Error as error:
        raise blame(graph.nodes, str(error), get_message(error)) from None
