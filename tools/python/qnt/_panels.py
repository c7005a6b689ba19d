"""Moving a matrix between its storage and the panels that matmul kernels read.

lib/Format/Panels.h describes panels. A kernel makes them, and since they hold every code
and scale, a few array operations give the storage back on any device. So nobody keeps both.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from . import _native
from ._arrays import DTYPES, Array, NumPy, Shape, home_of
from ._functions import Kernel
from ._ops import compile_dequantize, compile_op, compile_select, quantized
from ._tensor import Held, QuantizedTensor, describe_storage

PANEL_ROWS = 16


class Geometry(NamedTuple):
    """A matrix in panels, seen as N rows of K."""

    # The shape and the element type of each array.
    parts: list[tuple[Shape, str]]
    form: str
    k_is_last: bool
    # A field of so many bits holds a code plus the bias.
    field_bits: int
    bias: int
    # Where fields are split, each piece's first bit, its bits, and how many words' it lies with.
    pieces: list[tuple[int, int, int]]
    # The scheme of rows that are taken out of the panels.
    row_scheme: str


class Store(NamedTuple):
    """How a scheme stores a matrix."""

    bits: int
    # The extents of what shares one element of the codes, and of what shares a scale.
    unit: Shape
    block: Shape
    is_ternary: bool
    is_base3: bool
    is_e4m3: bool


@functools.lru_cache(1024)
def describe_panels(shape: Shape, scheme: str, layout: str) -> Geometry:
    return Geometry(*_native.describe_panels(quantized(shape, scheme, layout)))


@functools.lru_cache(256)
def describe_store(scheme: str) -> Store:
    return Store(*_native.describe_store(scheme))


@functools.lru_cache(64)
def compile_repack(home: NumPy, scheme: str, layout: str) -> Kernel:
    return compile_op(home, "repack %0", [quantized("??", scheme)], quantized("??", scheme, layout))


def allocate(home: NumPy, shape: Shape, element: str) -> Array:
    if home.chip:
        return home.get_maker(element, len(shape))(*shape)
    dtype = DTYPES[element]
    memory = _native.allocate_panels(math.prod(shape) * dtype.itemsize)
    return home.adopt(memory.view(dtype).reshape(shape))


def repack(stored: Held, layout: str) -> Held:
    home, shape, scheme = home_of(stored.parts[0]), stored.shape, stored.scheme
    parts = [allocate(home, *part) for part in describe_panels(shape, scheme, layout).parts]
    call = compile_repack(home, scheme, layout).native.call
    home.launch(call, [stored.export(home)], None, parts)
    return Held(tuple(parts), shape, scheme, layout)


def take_rows(home: NumPy, panels: Array, rows: Array | int) -> Array:
    """From [panel, place, row in panel] to [row, place]: the first so many rows, or those given."""
    panels = panels.reshape(panels.shape[0], -1, PANEL_ROWS)
    if isinstance(rows, int):
        return home.copy(panels.swapaxes(1, 2)).reshape(-1, panels.shape[1])[:rows]
    return home.make_contiguous(panels[rows // PANEL_ROWS, :, rows % PANEL_ROWS])


def remove_bias(fields: Array, geometry: Geometry, store: Store) -> Array:
    """From bytes of fields to bytes of codes that are packed alike."""
    if store.is_base3 or not geometry.bias:
        return fields
    if store.is_ternary:
        # The fields 00, 01 and 10 become 11, 00 and 01.
        flipped = ~fields
        return flipped & ((flipped << 1) | 0x55)
    return fields ^ sum(geometry.bias << shift for shift in range(0, 8, geometry.field_bits))


def join_pieces(home: NumPy, stored: Array, geometry: Geometry) -> Array:
    """From the bytes of stored words to bytes of whole fields."""
    count, bits = len(stored), geometry.field_bits
    steps = stored.reshape(count, -1, sum(piece[1] for piece in geometry.pieces), 4)
    fields = home.get_maker("i8", 4)(count, steps.shape[1], bits, 4).view(home.byte)
    fields[...] = 0
    for first, width, words in geometry.pieces:
        mask = 0xFF // ((1 << bits) - 1) * ((1 << width) - 1)
        for word in range(bits):
            piece = steps[:, :, first + word // words] >> word % words * width
            fields[:, :, word] |= (piece & mask) << first
    return fields.reshape(count, -1)


def split_fields(home: NumPy, fields: Array, geometry: Geometry, per_byte: int) -> Array:
    """From bytes of fields to one signed byte for each code."""
    count, length = fields.shape
    codes = home.get_maker("i8", 2)(count, length * per_byte)
    radix = 3 if geometry.form == "base3" else 1 << geometry.field_bits
    for slot in range(per_byte):
        field = fields // radix**slot % radix if per_byte > 1 else fields
        codes[:, slot::per_byte] = (field - geometry.bias).view(codes.dtype)
    return codes


def pack_rows(home: NumPy, codes: Array, store: Store, element: str) -> Array:
    """Packs signed bytes along their last axis."""
    per_unit = math.prod(store.unit)
    if per_unit == 1:
        return codes
    # Where codes cross words, a unit is several.
    words = max(per_unit * store.bits // 32, 1)
    shape = (codes.shape[0], -(-codes.shape[1] // per_unit))
    units = home.get_maker(element, 2)(shape[0], shape[1] * words)
    terms = home.get_maker(element, 2)(*shape)
    units[...] = 0
    for slot in range(per_unit):
        taken = codes[:, slot::per_unit]
        terms[:, : taken.shape[1]], terms[:, taken.shape[1] :] = taken, 0
        if store.is_base3:
            units += (terms + 1) * 3**slot
            continue
        word, shift = divmod(store.bits * slot, 32)
        terms &= (1 << store.bits) - 1
        units[:, word::words] |= terms << shift
        if shift + store.bits > 32:
            units[:, word + 1 :: words] |= terms >> 32 - shift
    return units[:, : -(-codes.shape[1] * store.bits // 32)] if words > 1 else units


def restore_codes(
    home: NumPy, fields: Array, depth: int, geometry: Geometry, store: Store, element: str
) -> Array:
    """From bytes of fields to a store's units, both with K last."""
    per_byte = 5 if geometry.form == "base3" else 8 // geometry.field_bits
    across, along = store.unit if geometry.k_is_last else store.unit[::-1]
    unit_bytes = DTYPES[element].itemsize
    if geometry.pieces:
        fields = join_pieces(home, fields, geometry)
    # Most stores pack as panels do.
    elif along == per_byte * unit_bytes and across == 1:
        fields = fields[:, : -(-depth // along) * unit_bytes]
        return home.make_contiguous(remove_bias(fields, geometry, store)).view(home.dtypes[element])
    codes = split_fields(home, fields, geometry, per_byte)[:, :depth]
    if across == 1:
        return pack_rows(home, codes, store, element)
    return pack_rows(home, codes.T, store, element).T


def restore(held: Held, rows: Array | None = None) -> Held:
    """The storage that panels were made from. Where K is last, `rows` may pick some of it."""
    if not held.layout:
        return held
    home, shape, scheme = home_of(held.parts[0]), held.shape, held.scheme
    geometry = describe_panels(shape, scheme, held.layout)
    order = 1 if geometry.k_is_last else -1
    taken, depth = shape[::order]
    if rows is not None:
        taken, shape, scheme = rows, (len(rows), depth), geometry.row_scheme
    store, parts = describe_store(scheme), []
    for panels, (name, extents, element) in zip(
        held.parts, describe_storage(scheme, shape), strict=True
    ):
        # PyTorch can't index all of its floats.
        bits = panels.view(home.dtypes[f"i{8 * panels.itemsize}"])
        if not extents:
            parts.append(home.copy(bits.reshape(-1)[:1]).view(panels.dtype).reshape(()))
            continue
        if name == "codes":
            lines = take_rows(
                home, bits.view(home.byte) if geometry.form == "bytes" else bits, taken
            )
            lines = restore_codes(home, lines.view(home.byte), depth, geometry, store, element)
        else:
            lines = take_rows(home, bits, taken)
            lines = lines[:: min(store.block[::order][0], len(lines))]
        part = home.make_contiguous(lines if geometry.k_is_last else lines.T)
        parts.append(part.view(home.dtypes[element]))
    return Held(tuple(parts), shape, scheme)


def arrange(held: Held, layout: str) -> Held:
    if held.layout == layout:
        return held
    return repack(restore(held), layout) if layout else restore(held)


def arrange_to_keep(held: Held, layout: str) -> Held:
    """The same, unless that would lose something: panels mark a NaN by overwriting a scale."""
    if layout and not held.layout and describe_store(held.scheme).is_e4m3:
        home = home_of(codes := held.parts[0])
        codes = home.make_contiguous(codes)
        if codes.view(home.dtypes["i8"]).max() == 0x7F or codes.view(home.byte).max() == 0xFF:
            return held
    arranged = arrange(held, layout)
    home = home_of(held.parts[0])
    if home.chip and arranged is not held:
        # Other streams may read it next.
        home.launch(_native.check)
    return arranged


def switch(tensor: QuantizedTensor, layout: str) -> None:
    """Makes the tensor hold another layout. Arrays that it lets go of refuse changes from now."""
    old = tensor._held
    if tensor._is_pinned or (new := arrange_to_keep(old, layout)) is old:
        return
    tensor._held = new
    if not old.layout:
        for part in old.parts:
            home_of(part).freeze(part)


def get_storage(tensor: QuantizedTensor) -> tuple[Array, ...]:
    """The tensor's own arrays if it can go back to them, or else copies that refuse changes."""
    switch(tensor, "")
    held = tensor._held
    if not held.layout:
        return held.parts
    return tuple(map(home_of(held.parts[0]).freeze, restore(held).parts))


def dequantize(held: Held, dtype: Any) -> Array:
    home = home_of(held.parts[0])
    kernel = compile_dequantize(home, held.scheme, len(held.shape), dtype)
    return kernel.run(home, [restore(held).export(home)], None)


def dequantize_rows(held: Held, rows: Array, dtype: Any) -> Array:
    """`rows` is a vector of int64, which are in range. It takes the time of those rows alone."""
    home = home_of(rows)
    if held.layout and len(rows):
        return dequantize(restore(held, rows), dtype)
    kernel = compile_select(home, held.scheme, dtype)
    return kernel.run(home, [restore(held).export(home), home.export(rows)], None)
