"""Builds qnt programs as text, and runs them through quant-run."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from commands import run_tool
from emulate import emulate
from host import run_in_host
from schemes import DTYPES, NAMES, Scheme


def spell(shape, element):
    return "".join(f"{'?' if extent is None else extent}x" for extent in shape) + element


def spell_sizes(sizes):
    return f"sizes({', '.join(size.name for size in sizes)})" if sizes else ""


def hide(shape, dynamic):
    return tuple(None if axis in dynamic else extent for axis, extent in enumerate(shape))


@dataclass(frozen=True)
class Value:
    """A dynamic extent is None."""

    name: str
    shape: tuple
    element: str = "f32"
    scheme: Scheme | None = None
    is_scalar: bool = False

    @property
    def type(self):
        if self.scheme:
            return f"!qnt.tensor<{spell(self.shape, self.element)}, {self.scheme}>"
        return self.element if self.is_scalar else f"tensor<{spell(self.shape, self.element)}>"

    @property
    def elements(self):
        """The element type of each file that holds the value."""
        if self.scheme:
            return [element for _, _, element in self.scheme.storage(self.shape)]
        return [self.element]


def to_file_form(array):
    is_plain = array.dtype.kind in "iub" or array.dtype in (np.float16, np.float32, np.float64)
    return array if is_plain else array.view(f"u{array.dtype.itemsize}")


class Program:
    """A function @main that grows op by op."""

    def __init__(self):
        self.arguments, self.parameters, self.inputs = [], [], []
        self.lines, self.results = [], []

    def argument(self, array, dynamic=(), weight=False, is_scalar=False):
        """`dynamic` lists the axes whose extents the type doesn't give."""
        array = np.asarray(array)
        shape = hide(array.shape, dynamic)
        value = Value(f"%a{len(self.inputs)}", shape, NAMES[array.dtype], None, is_scalar)
        return self.take(value, array, weight)

    def index(self, number):
        return self.take(Value(f"%a{len(self.inputs)}", (), "index", None, True), np.int64(number))

    def take(self, value, array, weight=False):
        self.arguments.append(f"{value.name}: {value.type}" + " {qnt.weight}" * weight)
        self.parameters.append(value)
        self.inputs.append(array)
        return value

    def list_sizes(self, inputs):
        """What the C convention passes by value for each input: a plain tensor or an index."""
        return [
            [int(array)]
            if value.is_scalar
            else [n for n, known in zip(array.shape, value.shape, strict=True) if known is None]
            for value, array in zip(self.parameters, inputs, strict=True)
        ]

    def constant(self, array):
        value = Value(f"%v{len(self.lines)}", array.shape, NAMES[array.dtype])
        data = f'dense<"0x{array.tobytes().hex()}">' if array.size else "dense<>"
        self.lines.append(f"{value.name} = arith.constant {data} : {value.type}")
        return value

    def emit(self, text, operands, *results):
        """`results` are the arguments of a Value after its name."""
        made = [Value(f"%v{len(self.lines)}_{i}", *result) for i, result in enumerate(results)]
        self.lines.append(
            f"{', '.join(v.name for v in made)} = qnt.{text} : "
            f"({', '.join(v.type for v in operands)}) -> ({', '.join(v.type for v in made)})"
        )
        return made

    def upstream(self, text, shape, element="f32"):
        """An op of another dialect. $T stands for its result's type."""
        value = Value(f"%v{len(self.lines)}", shape, element)
        self.lines.append(f"{value.name} = {text.replace('$T', value.type)}")
        return value

    def dim(self, source, axis):
        at = self.upstream(f"arith.constant {axis} : index", ())
        return self.upstream(f"tensor.dim {source.name}, {at.name} : {source.type}", ()).name

    def with_given(self, name, first, given, options, *results):
        text = " ".join([name, first.name, *(f"{k}({v.name})" for k, v in given.items()), options])
        return self.emit(text, [first, *given.values()], *results)

    def calibrate(self, source, scheme, options="", given=None):
        """The storage after the codes, by name."""
        parts = scheme.storage(source.shape)[1:]
        types = [(shape, element) for _, shape, element in parts]
        options = f"scheme({scheme}) {options}"
        results = self.with_given("calibrate", source, given or {}, options, *types)
        return {part[0]: result for part, result in zip(parts, results, strict=True)}

    def quantize(self, source, scheme, options="", given=None):
        result = (source.shape, "f32", scheme)
        return self.with_given("quantize", source, given or {}, options, result)[0]

    def dequantize(self, source, element="f32"):
        return self.emit(f"dequantize {source.name}", [source], (source.shape, element))[0]

    def cast(self, source, element):
        return self.emit(f"cast {source.name}", [source], (source.shape, element))[0]

    def fill(self, value, shape, element, scheme=None, options="", dynamic=()):
        sizes = [self.index(shape[axis]) for axis in dynamic]
        shape = hide(shape, dynamic)
        text = f"fill {value.name} {spell_sizes(sizes)} {options}"
        return self.emit(text, [value, *sizes], (shape, element, scheme))[0]

    def change_store(self, source, scheme):
        text = f"{'pack' if scheme.is_packed else 'unpack'} {source.name}"
        return self.emit(text, [source], (source.shape, "f32", scheme))[0]

    def assemble(self, storage, shape, scheme, sizes=()):
        names = [name for name, _, _ in scheme.storage(shape)]
        text = " ".join(f"{n}({v.name})" for n, v in zip(names[1:], storage[1:], strict=True))
        text = f"assemble {storage[0].name} {text} {spell_sizes(sizes)}"
        return self.emit(text, [*storage, *sizes], (shape, "f32", scheme))[0]

    def move(self, move, sources, shape, scheme, dynamic=(), aligned=False):
        """`move` is a layouts.Move. Along `dynamic` axes, its numbers are SSA values."""
        operands = [*sources, *([] if move.indices is None else [self.argument(move.indices)])]
        text = f"{move.name} {', '.join(v.name for v in operands)} {move.options}"
        for numbers in move.lists:
            given = {axis: self.index(numbers[axis]) for axis in dynamic}
            names = [given[a].name if a in given else str(n) for a, n in enumerate(numbers)]
            text += f" [{', '.join(names)}]"
            operands += given.values()
        if move.name in ("reshape", "expand"):
            sizes = [self.index(shape[axis]) for axis in dynamic]
            text += spell_sizes(sizes)
            operands += sizes
        result = (hide(shape, dynamic), sources[0].element, scheme)
        return self.emit(text + " aligned" * aligned, operands, result)[0]

    def matmul(self, lhs, rhs, shape, transposed=True, element="f32", scheme=None, kernel=""):
        is_ternary = rhs.scheme and (rhs.scheme.value, rhs.scheme.mode) == ("q2s", "symmetric")
        text = (
            f"{'ternary_' if is_ternary else ''}matmul {lhs.name}, {rhs.name}"
            + " transpose_rhs" * transposed
            + f" {{qnt.plan = #qnt.plan<[<{kernel}>]>}}" * bool(kernel)
        )
        return self.emit(text, [lhs, rhs], (shape, element, scheme))[0]

    def routed(self, lhs, rhs, experts, shape, transposed=True, element="f32", lenient=False):
        text = f"routed_matmul {lhs.name}, {rhs.name}, {experts.name}"
        text += " transpose_rhs" * transposed + " lenient" * lenient
        return self.emit(text, [lhs, rhs, experts], (shape, element))[0]

    def returns(self, *values):
        self.results += values
        return self

    def __str__(self):
        types = ", ".join(v.type for v in self.results)
        names = ", ".join(v.name for v in self.results)
        body = [*self.lines, f"return {names} : {types}" if names else "return"]
        header = f"func.func @main({', '.join(self.arguments)}) -> ({types}) {{"
        return "\n  ".join([header, *body]) + "\n}\n"

    def command(self, folder):
        (folder / "main.mlir").write_text(str(self))
        for index, array in enumerate(self.inputs):
            np.save(folder / f"in{index}.npy", to_file_form(np.asarray(array)))
        inputs = [f"--input={folder}/in{index}.npy" for index in range(len(self.inputs))]
        return ["quant-run", folder / "main.mlir", *inputs]

    def run(self, *flags, launcher=()):
        """One array for each storage tensor of each result.

        --aarch64=CPU runs under QEMU, --trap-amx=CPU with AMX's instructions emulated, and
        --host=ORDER through upstream's tools, on arrays in NumPy's order C or F.
        """
        if flags and flags[0].startswith("--host="):
            return run_in_host(self, "allow-loss", flags[0][-1])
        if flags and flags[0].startswith(("--aarch64=", "--trap-amx=")):
            kind, cpu = flags[0].split("=")
            arch, machine = ("aarch64", "max") if kind == "--aarch64" else ("x86_64", "amx")
            outputs = emulate(self, arch, cpu, machine)
            assert not isinstance(outputs, str), f"{outputs}\n{self}"
            return outputs
        elements = [element for value in self.results for element in value.elements]
        with tempfile.TemporaryDirectory() as name:
            paths = [Path(name, f"out{index}.npy") for index in range(len(elements))]
            try:
                command = [*launcher, *self.command(Path(name)), *flags]
                run_tool(*command, *(f"--output={path}" for path in paths))
            except AssertionError as error:
                raise AssertionError(f"{error}\n{self}") from None
            arrays = [np.load(path) for path in paths]
        return [a.view(DTYPES.get(e, a.dtype)) for a, e in zip(arrays, elements, strict=True)]

    def reference(self):
        return self.run("--target=reference")

    def error(self, *flags):
        with tempfile.TemporaryDirectory() as name:
            return run_tool(*self.command(Path(name)), *flags, expect_failure=True).stderr

    def after(self, *passes):
        """The module that quant-opt makes of it."""
        text = run_tool("quant-opt", *passes, input=str(self)).stdout
        return Text(text, self.inputs, len(self.results))


class Text(Program):
    """A module that is written out, with so many plain results."""

    def __init__(self, text, inputs, results):
        super().__init__()
        self.text, self.inputs, self.results = text, inputs, [Value("", (), "")] * results

    def __str__(self):
        return self.text
