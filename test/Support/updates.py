"""Random programs that write into tensors whose old values may still be needed."""

from dataclasses import replace

import numpy as np
from draw import (
    draw_calibration,
    draw_floats,
    draw_rounding,
    draw_scheme,
    pick,
    some_axes,
    with_super_blocks,
)
from programs import Program
from schemes import FP8, INT4, INT8, NVFP4


def add_update(program, target, rows, starts, axis, options=""):
    text = f"update {target.name}, {rows.name} at({starts.name}) axis = {axis} {options}"
    return program.emit(
        text, [target, rows, starts], (target.shape, target.element, target.scheme)
    )[0]


def donate(program, argument, result):
    program.arguments[program.parameters.index(argument)] += f" {{qnt.donate = {result}}}"


def draw_cache_scheme(rng, rank, apart):
    """One that keeps the positions of these axes apart."""
    while True:
        scheme = pick(rng, [INT8, INT4, FP8, NVFP4, *(draw_scheme(rng, rank) for _ in range(4))])
        scheme = scheme if rank - 1 in apart else with_super_blocks(rng, scheme, 0.2)
        block = scheme.super_block or scheme.block
        block = (1,) * (rank - len(block)) + block
        is_packed = scheme.is_packed and rank + scheme.axis in apart
        if not is_packed and all(block[axis] == 1 for axis in apart):
            return scheme


class Writer:
    """All tensors in its pools have one type, so any can take another's place."""

    def __init__(self, rng):
        self.rng, self.program = rng, Program()
        self.shape = (pick(rng, [1, 2, 3]), pick(rng, [2, 5, 9]), pick(rng, [1, 7, 32, 64, 96]))
        self.dynamic = some_axes(rng, 3)
        self.scheme = draw_cache_scheme(rng, 3, (0, 1)) if rng.random() < 0.4 else None
        self.element = pick(rng, ["f32", "f32", "f16"])
        self.arguments = [self.floats(self.shape) for _ in range(rng.integers(1, 4))]
        self.count = 0

    def floats(self, shape):
        return self.program.argument(
            draw_floats(self.rng, tuple(shape), self.element), self.dynamic
        )

    def start(self):
        if self.scheme:
            return [self.program.quantize(value, self.scheme) for value in self.arguments]
        constant = draw_floats(self.rng, self.shape, self.element)
        return self.arguments + ([] if self.dynamic else [self.program.constant(constant)])

    def index(self, end):
        return self.program.index(self.rng.integers(end)).name

    def upstream(self, text, like):
        return self.program.upstream(text, like.shape, like.element)

    def update(self, pool):
        axis = 1 if self.scheme else self.rng.integers(3)
        shape, options = list(self.shape), pick(self.rng, ["", "", "lenient "])
        shape[axis] = self.rng.integers(shape[axis] + 1)
        size = pick(self.rng, [(), shape[:1]]) if axis else ()
        spare = 2 * bool(options)
        starts = self.rng.integers(-spare, self.shape[axis] - shape[axis] + 1 + spare, size)
        if self.scheme:
            options += f"{draw_calibration(self.rng, self.scheme)} {draw_rounding(self.rng)}"
        starts = self.program.argument(starts.astype(pick(self.rng, ["i4", "i8"])))
        return add_update(
            self.program, pick(self.rng, pool), self.floats(shape), starts, axis, options
        )

    def draw_window(self, sizes):
        steps = [
            pick(self.rng, [1, 1, 2]) if 2 * n <= m else 1
            for n, m in zip(sizes, self.shape, strict=True)
        ]
        offsets = [
            self.index(m - (n - 1) * step)
            for n, m, step in zip(sizes, self.shape, steps, strict=True)
        ]
        return f"[{', '.join(offsets)}] {sizes} {steps}"

    def move_slice(self, pool):
        """From one tensor into another, or within one."""
        source, target = pick(self.rng, pool), pick(self.rng, pool)
        sizes = [pick(self.rng, [1, n, int(self.rng.integers(1, n + 1))]) for n in self.shape]
        kept = tuple(n for n in sizes if n != 1) if self.rng.random() < 0.5 else tuple(sizes)
        text = f"tensor.extract_slice {source.name}{self.draw_window(sizes)} : {source.type} to $T"
        part = self.program.upstream(text, kept, self.element)
        if self.rng.random() < 0.5:
            part = self.upstream(f"arith.negf {part.name} : $T", part)
        window = self.draw_window(sizes)
        return self.upstream(
            f"tensor.insert_slice {part.name} into {target.name}{window} : {part.type} into $T",
            target,
        )

    def move_element(self, pool):
        source, target = pick(self.rng, pool), pick(self.rng, pool)
        places = [", ".join(map(self.index, self.shape)) for _ in range(2)]
        element = self.upstream(
            f"tensor.extract {source.name}[{places[0]}] : {source.type}", source
        )
        return self.upstream(
            f"tensor.insert {element.name} into {target.name}[{places[1]}] : $T", target
        )

    def scatter(self, pool):
        target, axes = pick(self.rng, pool), pick(self.rng, [[0], [1], [2], [0, 1], [0, 1, 2]])
        places = self.rng.permutation(list(np.ndindex(*(self.shape[axis] for axis in axes))))[:3]
        kept = [axis for axis in range(3) if axis not in axes or self.count % 2]
        sizes = [1 if axis in axes else self.shape[axis] for axis in kept]
        dynamic = [
            1 + i for i, axis in enumerate(kept) if axis in self.dynamic and axis not in axes
        ]
        source = self.program.argument(
            draw_floats(self.rng, (len(places), *sizes), self.element), dynamic
        )
        indices = self.program.argument(places.astype("i4"))
        text = (
            f"tensor.scatter {source.name} into {target.name}[{indices.name}] scatter_dims({axes})"
        )
        return self.upstream(f"{text} unique : ({source.type}, $T, {indices.type}) -> $T", target)

    def view(self, pool):
        """Another name for the same buffer."""
        source = pick(self.rng, pool)
        if self.dynamic or (self.scheme and len(self.scheme.block) > 1):
            return source
        lines = (self.shape[0] * self.shape[1], self.shape[2])
        if self.rng.random() < 0.5 and not self.scheme:
            bits = self.program.upstream(
                f"tensor.bitcast {source.name} : {source.type} to $T",
                source.shape,
                "i" + self.element[1:],
            )
            return self.upstream(f"tensor.bitcast {bits.name} : {bits.type} to $T", source)
        kind = (source.element, source.scheme)
        (flat,) = self.program.emit(f"reshape {source.name}", [source], (lines, *kind))
        starts = self.program.argument(np.int32(self.rng.integers(lines[0])))
        row = self.program.argument(draw_floats(self.rng, (1, lines[1]), self.element))
        flat = add_update(self.program, flat, row, starts, 0)
        return self.program.emit(f"reshape {flat.name}", [flat], (source.shape, *kind))[0]

    def add(self, pool):
        a, b = pick(self.rng, pool), pick(self.rng, pool)
        return self.upstream(f"arith.addf {a.name}, {b.name} : $T", a)

    def name(self, like, count):
        self.count += 1
        return [replace(like, name=f"%r{self.count}_{i}") for i in range(count)]

    def finish_region(self, pool, depth, count):
        """The values that a region gives, and their types."""
        pool = self.grow(pool, depth + 1, self.rng.integers(3))
        given = [
            pick(self.rng, pool[-3:] if self.rng.random() < 0.8 else pool) for _ in range(count)
        ]
        return ", ".join(v.name for v in given)

    def control(self, pool, depth):
        lines, count = self.program.lines, self.rng.integers(1, 4)
        results, carried, after = (self.name(pool[0], count) for _ in range(3))
        names, types = ", ".join(v.name for v in results), ", ".join([pool[0].type] * count)
        starts = ", ".join(f"{v.name} = {pick(self.rng, pool).name}" for v in carried)
        trips, tag = self.index(4), f"%r{self.count}"
        lines.append(f"{tag}zero = arith.constant 0 : index {tag}one = arith.constant 1 : index")
        lines.append(f"{tag}test = arith.cmpi ugt, {trips}, {tag}one : index")
        form = pick(self.rng, ["if", "select", "for", "for", "while"])
        if form == "select":
            a, b = pick(self.rng, pool), pick(self.rng, pool)
            lines.append(
                f"{results[0].name} = arith.select {tag}test, {a.name}, {b.name} : {a.type}"
            )
            return results[:1]
        if form == "if":
            lines.append(f"{names} = scf.if {tag}test -> ({types}) {{")
            for end in ("else {", ""):
                lines.append(
                    f"scf.yield {self.finish_region(pool, depth, count)} : {types} }} {end}"
                )
        elif form == "for":
            lines.append(
                f"{names} = scf.for {tag}i = {tag}zero to {trips} step {tag}one "
                f"iter_args({starts}) -> ({types}) {{"
            )
            lines.append(
                f"scf.yield {self.finish_region(pool + carried, depth, count)} : {types} }}"
            )
        else:
            kinds = f"{types}, index"
            lines.append(
                f"{names}, {tag}end = scf.while ({starts}, {tag}i = {tag}zero) "
                f": ({kinds}) -> ({kinds}) {{"
            )
            passed = self.finish_region(pool + carried, depth, count)
            lines.append(f"{tag}more = arith.cmpi ult, {tag}i, {trips} : index")
            lines.append(f"scf.condition({tag}more) {passed}, {tag}i : {kinds} }} do {{")
            lines.append(f"^bb0({', '.join(f'{v.name}: {v.type}' for v in after)}, {tag}j: index):")
            lines.append(f"{tag}next = arith.addi {tag}j, {tag}one : index")
            lines.append(
                f"scf.yield {self.finish_region(pool + after, depth, count)}, "
                f"{tag}next : {kinds} }}"
            )
        return list(results)

    def grow(self, pool, depth, count):
        steps = [self.update, self.update, self.view]
        steps += [] if self.scheme else [self.move_slice, self.move_element, self.scatter, self.add]
        for _ in range(count):
            recent = pool[-2:] if self.rng.random() < 0.6 else pool
            is_control = depth < 2 and self.rng.random() < 0.3
            pool = pool + (
                self.control(recent, depth) if is_control else [pick(self.rng, steps)(recent)]
            )
        return pool


def draw_writes(rng, may_donate=True):
    writer = Writer(rng)
    pool = writer.grow(writer.start(), 0, rng.integers(1, 7))
    program = writer.program.returns(pool[-1], *(pick(rng, pool) for _ in range(rng.integers(3))))
    if may_donate and not writer.scheme:
        for argument, result in zip(
            writer.arguments, rng.permutation(len(program.results)), strict=False
        ):
            if rng.random() < 0.7:
                donate(program, argument, result)
    return program
