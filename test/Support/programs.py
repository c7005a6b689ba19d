"""Builds qnt programs as text, and runs them through quant-run."""

import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import ml_dtypes
import numpy as np
from emulate import emulate

BITS = {"q8f": 8, "e5m2": 8, "e4m3": 8, "q4f": 4, "e2m1": 4, "q2f": 2, "q8s": 8, "q4s": 4}
BITS |= {"q2s": 2, "e2m3": 6, "e3m2": 6, "u8": 8, "u4": 4, "u2": 2, "u1": 1}
SCALES = {"f32": "f32", "f16": "f16", "bf16": "bf16", "ue8m0": "f8E8M0FNU", "ue4m3": "f8E4M3FN"}
FLOATS = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
    "f6E2M3FN": ml_dtypes.float6_e2m3fn,
    "f6E3M2FN": ml_dtypes.float6_e3m2fn,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
}
DTYPES = FLOATS | {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
DTYPES |= {"ui8": np.uint8, "ui32": np.uint32}
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def targets():
    """The sets of quant-run flags on the command line, one for each argument."""
    return [shlex.split(argument) for argument in sys.argv[1:]]


def count_groups(extent, size):
    return 1 if size == "*" else None if extent is None else -(-extent // size)


def spell(shape, element):
    return "".join(f"{'?' if extent is None else extent}x" for extent in shape) + element


def spell_sizes(sizes):
    return f"sizes({', '.join(size.name for size in sizes)})" if sizes else ""


def hide(shape, dynamic):
    return tuple(None if axis in dynamic else extent for axis, extent in enumerate(shape))


@dataclass(frozen=True)
class Scheme:
    value: str
    block: tuple = ()
    store: str = "packed_u32"
    axis: int = -1
    scale: str = "f32"
    global_scale: str = ""
    mode: str = "symmetric"
    table: tuple = ()

    def __str__(self):
        extents = f"[{', '.join(map(str, self.block))}]"
        level = f"block<{extents}>" if self.block else "tensor"
        if self.global_scale:
            level = f"block_tensor<{extents}, {self.global_scale}>"
        store = self.store + (f"<{self.axis}>" if self.axis != -1 else "")
        mode = "" if self.mode == "symmetric" else f", mode = {self.mode}"
        if self.table:
            mode += f"<[{', '.join(f'{entry:.9e}' for entry in self.table)}]>"
        fields = f"value = {self.value}, level = {level}, scale = {self.scale}, store = {store}"
        return f"#qnt.scheme<{fields}{mode}>"

    @property
    def is_packed(self):
        return self.store.startswith("packed")

    def stored_as(self, store, axis=-1):
        return replace(self, store=store, axis=axis)

    def storage(self, shape):
        """The name, shape and element type of each storage tensor."""
        per_unit = {"packed_u32": 32 // BITS[self.value], "packed_native": 2, "packed_base3": 5}
        codes = list(shape)
        if self.is_packed:
            codes[self.axis] = count_groups(codes[self.axis], per_unit[self.store])
        block = (1,) * (len(shape) - len(self.block)) + self.block
        grid = tuple(map(count_groups, shape, block)) if self.block else ()
        parts = [("codes", tuple(codes), "i32" if self.store == "packed_u32" else "i8")]
        parts.append(("scales", grid, SCALES[self.scale]))
        if self.mode in ("zero_point", "offset"):
            parts.append(("zeros", grid, "i16" if self.mode == "zero_point" else parts[1][2]))
        if self.global_scale:
            parts.append(("global", (), SCALES[self.global_scale]))
        return parts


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


def run_tool(*command, expect_failure=False):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == int(expect_failure), f"{command}: {done.returncode}\n{done.stderr}"
    return done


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
        self.arguments.append(f"{value.name}: {value.type}" + " {qnt.weight}" * weight)
        self.parameters.append(value)
        self.inputs.append(array)
        return value

    def index(self, number):
        value = Value(f"%a{len(self.inputs)}", (), "index", None, True)
        self.arguments.append(f"{value.name}: index")
        self.parameters.append(value)
        self.inputs.append(np.int64(number))
        return value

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
            + f" {{qnt.kernel = #qnt.kernel<{kernel}>}}" * bool(kernel)
        )
        return self.emit(text, [lhs, rhs], (shape, element, scheme))[0]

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

    def run(self, *flags):
        """One array for each storage tensor of each result. --aarch64=CPU runs under QEMU."""
        if flags and flags[0].startswith("--aarch64="):
            outputs = emulate(self, "aarch64", flags[0].split("=")[1])
            assert not isinstance(outputs, str), f"{outputs}\n{self}"
            return outputs
        elements = [element for value in self.results for element in value.elements]
        with tempfile.TemporaryDirectory() as name:
            paths = [Path(name, f"out{index}.npy") for index in range(len(elements))]
            try:
                run_tool(*self.command(Path(name)), *flags, *(f"--output={p}" for p in paths))
            except AssertionError as error:
                raise AssertionError(f"{error}\n{self}") from None
            arrays = [np.load(path) for path in paths]
        return [a.view(DTYPES.get(e, a.dtype)) for a, e in zip(arrays, elements, strict=True)]

    def reference(self):
        return self.run("--target=reference")

    def error(self, *flags):
        with tempfile.TemporaryDirectory() as name:
            return run_tool(*self.command(Path(name)), *flags, expect_failure=True).stderr


class Text(Program):
    """A module that is written out, with so many plain results."""

    def __init__(self, text, inputs, results):
        super().__init__()
        self.text, self.inputs, self.results = text, inputs, [Value("", (), "")] * results

    def __str__(self):
        return self.text

    def after(self, *passes):
        """The module that quant-opt makes of it."""
        done = subprocess.run(
            ["quant-opt", *passes], input=self.text, text=True, capture_output=True, check=False
        )
        assert done.returncode == 0, f"{done.stderr}\n{self}"
        return Text(done.stdout, self.inputs, len(self.results))


def assert_same_bits(actual, expected, context=""):
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert got.shape == wanted.shape, f"result {index}: {got.shape}, {wanted.shape}\n{context}"
        bits = f"u{got.dtype.itemsize}"
        wrong = np.argwhere(np.atleast_1d(got.view(bits) != wanted.view(bits)))
        if len(wrong):
            at = tuple(wrong[0][: got.ndim])
            raise AssertionError(
                f"result {index}: {len(wrong)} of {got.size} differ; at {at}, "
                f"got {got[at]!r} and wanted {wanted[at]!r}\n{context}"
            )


def assert_within_matmul_bound(actual, lhs, rhs, context="", zeros=0, rounded=None):
    """`lhs` is [..., M, K] and `rhs` is [..., K, N], both dequantized.

    `zeros` is what each weight's zero point or offset adds to it. `rounded` is the type that
    tensor cores may round weights to, or FP8 for their own bound.
    """
    lhs, rhs = lhs.astype(np.float64), rhs.astype(np.float64)
    exact = lhs @ rhs
    bound = max(1e-5, lhs.shape[-1] * 2.0**-24) * (
        np.abs(lhs) @ (np.abs(rhs - zeros) + np.abs(zeros))
    )
    if rounded is not None:
        info = ml_dtypes.finfo(rounded)
        error = 2.0**-9 if info.bits == 8 else float(info.eps) / 2
        least = 0 if info.bits == 8 else float(info.smallest_subnormal) / 2
        bound += np.abs(lhs) @ np.maximum(np.abs(rhs) * error, least)
    info = ml_dtypes.finfo(actual.dtype)
    bound += np.maximum(np.abs(exact) * float(info.eps) / 2, float(info.smallest_subnormal))
    assert actual.shape == exact.shape, f"{actual.shape}, {exact.shape}\n{context}"
    wrong = np.argwhere(~(np.abs(actual.astype(np.float64) - exact) <= bound))
    if len(wrong):
        at = tuple(wrong[0])
        raise AssertionError(
            f"{len(wrong)} of {exact.size} differ; at {at}, got {actual[at]} and wanted "
            f"{exact[at]}\n{context}"
        )


def run_cases(namespace):
    """Calls each `case_` function with each set of flags."""
    for name, case in namespace.items():
        for flags in targets() if name.startswith("case_") else []:
            print(name, *flags, flush=True)
            case(flags)
