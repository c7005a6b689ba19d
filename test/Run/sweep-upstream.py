# REQUIRES: numpy
# RUN: %python %s --target=reference --target=portable %targets
"""Chains of the upstream ops that `qnt-generalize` and `qnt-raise` rewrite, against NumPy.

The interpreter runs those passes too, so it can't be their oracle. All numbers are small
integers, so every sum is exact in `f32` and is rounded once at most.
"""

import math

import numpy as np
from cases import sweep, targets
from draw import pick, some_axes
from numpy.testing import assert_allclose
from programs import Program, hide
from schemes import DTYPES


def spell_list(items):
    return f"[{', '.join(map(str, items))}]"


def spell_map(loops, results):
    return f"affine_map<({', '.join(loops)}) -> ({', '.join(results)})>"


class Chain:
    """`value` is the program's last result, and `array` what NumPy makes of it, in f64.

    A `step_` method adds one op and returns its text, array and dynamic axes. It returns None
    where the op doesn't apply.
    """

    def __init__(self, rng):
        self.rng, self.program = rng, Program()
        self.element = pick(rng, ["f32", "f32", "f16", "bf16", "i32", "i8"])
        self.is_float = "f" in self.element
        self.add = "arith.addf" if self.is_float else "arith.addi"
        shape = [pick(rng, [1, 2, 3, 4, 6]) for _ in range(rng.integers(1, 4))]
        shape[rng.integers(len(shape))] = pick(rng, [1, 8, 18, 35])
        self.value, self.array = self.argument(shape)

    @property
    def dynamic(self):
        return [axis for axis, extent in enumerate(self.value.shape) if extent is None]

    def argument(self, shape, dynamic=None):
        array = np.asarray(self.rng.integers(-5, 6, shape), "f8")
        dynamic = some_axes(self.rng, len(shape)) if dynamic is None else dynamic
        return self.program.argument(array.astype(DTYPES[self.element]), dynamic), array

    def name(self, text):
        return self.program.upstream(text, ()).name

    def numbers(self, numbers, dynamic):
        return [self.program.index(n).name if a in dynamic else n for a, n in enumerate(numbers)]

    def some_numbers(self, numbers):
        return spell_list(self.numbers(numbers, some_axes(self.rng, len(numbers))))

    def sizes(self, shape, dynamic):
        return ", ".join(self.program.index(shape[axis]).name for axis in sorted(dynamic))

    def empty(self, shape, dynamic):
        text = f"tensor.empty({self.sizes(shape, dynamic)}) : $T"
        return self.program.upstream(text, hide(shape, dynamic), self.element).name

    def position(self):
        at = tuple(self.rng.integers(extent) for extent in self.array.shape)
        return at, spell_list(self.program.index(index).name for index in at)

    def scalar(self):
        """A constant, or an element of the chain's tensor."""
        if self.rng.random() < 0.5:
            number = self.rng.integers(-5, 6)
            return self.name(
                f"arith.constant {number}{'.0' * self.is_float} : {self.element}"
            ), number
        at, indices = self.position()
        return self.name(
            f"tensor.extract {self.value.name}{indices} : {self.value.type}"
        ), self.array[at]

    def region(self, shape):
        """A body that gives a scalar plus the position along one axis."""
        (name, number), axis = self.scalar(), self.rng.integers(len(shape))
        heading = f"^bb0({', '.join(f'%i{n}: index' for n in range(len(shape)))}):"
        if self.rng.random() < 0.4:
            return f"{{ {heading} tensor.yield {name} : {self.element} }}", np.full(
                shape, number, "f8"
            )
        lines = [
            f"%at = arith.index_cast %i{axis} : index to {'i32' if self.is_float else self.element}"
        ]
        lines += [f"%real = arith.sitofp %at : i32 to {self.element}"] * self.is_float
        lines += [
            f"%sum = {self.add} {'%real' if self.is_float else '%at'}, {name} : {self.element}"
        ]
        text = f"{{ {heading} {' '.join(lines)} tensor.yield %sum : {self.element} }}"
        return text, self.round(np.indices(shape)[axis]) + number

    def window(self):
        """Its text, its slices, and the shape and dynamic axes of what it holds."""
        offsets = [self.rng.integers(extent) for extent in self.array.shape]
        steps = [pick(self.rng, [1, 1, 2, 3]) for _ in offsets]
        rooms = np.subtract(self.array.shape, offsets)
        sizes = [self.rng.integers(-(-room // s)) + 1 for room, s in zip(rooms, steps, strict=True)]
        dynamic = some_axes(self.rng, len(sizes))
        lists = (
            self.some_numbers(offsets),
            spell_list(self.numbers(sizes, dynamic)),
            self.some_numbers(steps),
        )
        slices = tuple(
            slice(o, o + n * s, s) for o, n, s in zip(offsets, sizes, steps, strict=True)
        )
        drops = self.rng.random() < 0.5
        kept = [a for a, size in enumerate(sizes) if not (drops and size == 1 and a not in dynamic)]
        kept = kept or [0]
        return " ".join(lists), slices, [sizes[a] for a in kept], [kept.index(a) for a in dynamic]

    def added_to(self, text, array):
        """Adds what `text` makes, in the shape of the chain's tensor, to that."""
        other = self.program.upstream(text, self.value.shape, self.element)
        return (
            f"{self.add} {self.value.name}, {other.name} : $T",
            self.array + self.round(array),
            self.dynamic,
        )

    def step_pad(self):
        low, high = self.rng.integers(3, size=(2, self.array.ndim))
        shape, moved = tuple(self.array.shape + low + high), some_axes(self.rng, len(low))
        body, padded = self.region(shape)
        padded[tuple(map(slice, low, low + self.array.shape))] = self.array
        pads = f"low{spell_list(self.numbers(low, moved))} high{spell_list(high)}"
        text = f"tensor.pad {self.value.name} {pads} {body} : {self.value.type} to $T"
        return text, padded, self.dynamic + moved

    def step_extract_slice(self):
        lists, slices, shape, dynamic = self.window()
        text = f"tensor.extract_slice {self.value.name}{lists} : {self.value.type} to $T"
        return text, self.array[slices].reshape(shape), dynamic

    def step_insert_slice(self):
        lists, slices, shape, dynamic = self.window()
        (part, inserted), array = self.argument(shape, dynamic), self.array.copy()
        array[slices] = inserted.reshape(array[slices].shape)
        text = (
            f"tensor.insert_slice {part.name} into {self.value.name}{lists} : {part.type} into $T"
        )
        return text, array, self.dynamic

    def step_insert(self):
        (name, number), (at, indices), array = self.scalar(), self.position(), self.array.copy()
        array[at] = number
        return f"tensor.insert {name} into {self.value.name}{indices} : $T", array, self.dynamic

    def step_generate(self):
        body, array = self.region(self.array.shape)
        return self.added_to(
            f"tensor.generate {self.sizes(array.shape, self.dynamic)} {body} : $T", array
        )

    def step_splat(self):
        (name, number), sizes = self.scalar(), self.sizes(self.array.shape, self.dynamic)
        return self.added_to(f"tensor.splat {name}{f'[{sizes}]' * bool(sizes)} : $T", number)

    def step_from_elements(self):
        shape = pick(self.rng, [(1,), (4,), (2, 3), (3, 1, 2)])
        names, numbers = zip(*(self.scalar() for _ in range(math.prod(shape))), strict=True)
        return f"tensor.from_elements {', '.join(names)} : $T", np.reshape(numbers, shape), []

    def step_collapse_shape(self):
        if self.array.ndim < 2:
            return None
        axis, shape = self.rng.integers(self.array.ndim - 1), self.array.shape
        groups = [[a] for a in range(len(shape))]
        groups[axis : axis + 2] = [[axis, axis + 1]]
        dynamic = [n for n, group in enumerate(groups) if set(group) & set(self.dynamic)]
        text = f"tensor.collapse_shape {self.value.name} {spell_list(map(spell_list, groups))}"
        array = self.array.reshape(*shape[:axis], -1, *shape[axis + 2 :])
        return f"{text} : {self.value.type} into $T", array, dynamic

    def divisor(self, number):
        return pick(self.rng, [n for n in range(1, number + 1) if number % n == 0])

    def step_expand_shape(self):
        axis, shape = self.rng.integers(self.array.ndim), self.array.shape
        array = self.array.reshape(*shape[:axis], self.divisor(shape[axis]), -1, *shape[axis + 1 :])
        groups = [[a, a + 1] if a == axis else [a + (a > axis)] for a in range(len(shape))]
        dynamic = [pick(self.rng, groups[a]) for a in self.dynamic]
        text = f"tensor.expand_shape {self.value.name} {spell_list(map(spell_list, groups))}"
        text += f" output_shape {spell_list(self.numbers(array.shape, dynamic))}"
        return f"{text} : {self.value.type} into $T", array, dynamic

    def step_reshape(self):
        shape = []
        for _ in range(self.rng.integers(3)):
            shape.append(self.divisor(self.array.size // math.prod(shape)))
        array, kind = self.array.reshape(*shape, -1), pick(self.rng, ["index", "i64", "i32"])
        names = [self.program.index(extent).name for extent in array.shape]
        if kind != "index":
            names = [self.name(f"arith.index_cast {name} : index to {kind}") for name in names]
        given = self.program.upstream(
            f"tensor.from_elements {', '.join(names)} : $T", (len(names),), kind
        )
        text = f"tensor.reshape {self.value.name}({given.name})"
        text += f" : ({self.value.type}, {given.type}) -> $T"
        return text, array, some_axes(self.rng, array.ndim)

    def step_concat(self):
        axis, shape = self.rng.integers(self.array.ndim), list(self.array.shape)
        shape[axis] = self.rng.integers(1, 5)
        parts = [(self.value, self.array), self.argument(shape, self.dynamic)]
        values, arrays = zip(
            *(parts[n] for n in pick(self.rng, [(0, 1), (1, 0), (0, 1, 0)])), strict=True
        )
        names, types = ", ".join(v.name for v in values), ", ".join(v.type for v in values)
        text = f"tensor.concat dim({axis}) {names} : ({types}) -> $T"
        return text, np.concatenate(arrays, axis), self.dynamic

    def indices(self, shape):
        array = self.rng.integers(len(self.array), size=shape, dtype=pick(self.rng, ["i4", "i8"]))
        return self.program.argument(array), array

    def step_gather(self):
        (given, rows), keeps = self.indices((self.rng.integers(1, 6), 1)), pick(self.rng, [0, 1])
        text = f"tensor.gather {self.value.name}[{given.name}] gather_dims([0])"
        dynamic = [axis + keeps for axis in self.dynamic if axis > 0]
        return (
            f"{text} : ({self.value.type}, {given.type}) -> $T",
            self.array[rows if keeps else rows[:, 0]],
            dynamic,
        )

    def step_lookup(self):
        """An embedding, as torch-mlir writes it. It may take only the first columns."""
        if self.array.ndim != 2:
            return None
        given, rows = self.indices((self.rng.integers(1, 6),))
        array = self.array[rows, : pick(self.rng, [None, None, 1])]
        maps = spell_list([spell_map("ij", "i"), spell_map("ij", "ij")])
        text = f"""linalg.generic {{indexing_maps = {maps},
            iterator_types = ["parallel", "parallel"]}}
            ins({given.name} : {given.type}) outs({self.empty(array.shape, [])} : $T) {{
          ^bb0(%given: {given.element}, %unused: {self.element}):
            %row = arith.index_cast %given : {given.element} to index
            %column = linalg.index 1 : index
            %fits = arith.cmpi slt, %row, {self.program.dim(self.value, 0)} : index
            cf.assert %fits, "no such row"
            %found = tensor.extract {self.value.name}[%row, %column] : {self.value.type}
            linalg.yield %found : {self.element}
          }} -> $T"""
        return text, array, []

    def step_transpose(self):
        axes = self.rng.permutation(self.array.ndim).tolist()
        array, dynamic = self.array.transpose(axes), [axes.index(axis) for axis in self.dynamic]
        text = f"linalg.transpose ins({self.value.name} : {self.value.type})"
        text += f" outs({self.empty(array.shape, dynamic)} : $T) permutation = {axes}"
        return text, array, dynamic

    def step_broadcast(self):
        axis = self.rng.integers(self.array.ndim + 1)
        array = np.stack([self.array] * self.rng.integers(1, 4), axis)
        dynamic = [a + (a >= axis) for a in self.dynamic]
        text = f"linalg.broadcast ins({self.value.name} : {self.value.type})"
        text += f" outs({self.empty(array.shape, dynamic)} : $T) dimensions = [{axis}]"
        return text, array, dynamic

    def outs(self, shape, dynamic):
        """Zeros, or other numbers."""
        if self.rng.random() < 0.5:
            value, array = self.argument(shape, dynamic)
            return value.name, array
        zero = self.name(f"arith.constant 0{'.0' * self.is_float} : {self.element}")
        text = f"linalg.fill ins({zero} : {self.element})"
        text += f" outs({self.empty(shape, dynamic)} : $T) -> $T"
        return self.program.upstream(text, hide(shape, dynamic), self.element).name, 0

    def step_reduce(self):
        if self.array.ndim < 2:
            return None
        axis = self.rng.integers(self.array.ndim)
        sums = self.array.sum(axis)
        dynamic = [a - (a > axis) for a in self.dynamic if a != axis]
        name, start = self.outs(sums.shape, dynamic)
        text = f"linalg.reduce {{ {self.add} }} ins({self.value.name} : {self.value.type})"
        return f"{text} outs({name} : $T) dimensions = [{axis}]", sums + start, dynamic

    def step_contract(self):
        """Each axis is summed, is a batch axis, or is on our side alone."""
        ours = "abcde"[: self.array.ndim]
        extents = dict(zip(ours, self.array.shape, strict=True)) | {"n": pick(self.rng, [1, 3, 17])}
        roles = self.rng.permutation(["k", *self.rng.choice(list("kbmm"), len(ours) - 1)])
        theirs, result = (
            "".join(
                self.rng.permutation(
                    [c for c, r in zip(ours, roles, strict=True) if r != absent] + ["n"]
                )
            )
            for absent in "mk"
        )
        sides = [
            (ours, self.value, self.array),
            (theirs, *self.argument([extents[c] for c in theirs])),
        ]
        axes, values, arrays = zip(*sides[:: pick(self.rng, [1, -1])], strict=True)
        dynamic = some_axes(self.rng, len(result))
        name, start = self.outs([extents[c] for c in result], dynamic)
        maps = spell_list(spell_map(extents, results) for results in (*axes, result))
        names, types = ", ".join(v.name for v in values), ", ".join(v.type for v in values)
        text = f"linalg.contract indexing_maps = {maps} ins({names} : {types})"
        text += f" outs({name} : $T) -> $T"
        return text, np.einsum(f"{','.join(axes)}->{result}", *arrays) + start, dynamic

    def finish_softmax(self):
        axis = self.rng.integers(self.array.ndim)
        powers = np.exp(self.array - self.array.max(axis, keepdims=True))
        text = f"linalg.softmax dimension({axis}) ins({self.value.name} : $T)"
        outs = self.empty(powers.shape, self.dynamic)
        return (
            f"{text} outs({outs} : $T) -> $T",
            powers / powers.sum(axis, keepdims=True),
            self.dynamic,
        )

    def finish_fpowi(self):
        exponents, dynamic = np.full(self.array.shape, self.rng.integers(-6, 7), "i4"), self.dynamic
        given = (
            self.program.argument(exponents, dynamic)
            if dynamic
            else self.program.constant(exponents)
        )
        return (
            f"math.fpowi {self.value.name}, {given.name} : $T, {given.type}",
            self.array**exponents,
            dynamic,
        )

    def round(self, array):
        array = np.asarray(array, "f8" if self.is_float else "i8")
        return array.astype(DTYPES[self.element]).astype("f8")

    def extend(self, prefix):
        made = None
        while not made:
            made = getattr(self, pick(self.rng, [n for n in vars(Chain) if n.startswith(prefix)]))()
        text, array, dynamic = made
        self.array = self.round(array)
        self.value = self.program.upstream(text, hide(array.shape, dynamic), self.element)


@np.errstate(divide="ignore", over="ignore")
def check(rng):
    chain, wanted = Chain(rng), []

    def keep(tolerance=0):
        chain.program.returns(chain.value)
        wanted.append((chain.array, tolerance))

    for _ in range(rng.integers(2, 7)):
        chain.extend("step_")
        if chain.array.ndim > 4 or chain.array.size > 2000 or abs(chain.array).max() > 500:
            break
        if rng.random() < 0.3:
            keep()
    keep()
    if chain.is_float and rng.random() < 0.3:
        chain.extend("finish_")
        keep({"f32": 2e-5, "f16": 2**-10, "bf16": 2**-7}[chain.element])
    flags = pick(rng, targets())
    least = 2**-24 if chain.element == "f16" else 2**-133
    for actual, (array, tolerance) in zip(chain.program.run(*flags), wanted, strict=True):
        context = f"{flags}\n{chain.program}"
        assert_allclose(actual.astype("f8"), array, tolerance, least, err_msg=context, strict=True)


sweep(check, 120)
