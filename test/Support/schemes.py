"""Element types and schemes, modelled apart from the compiler."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

BITS = {"q8f": 8, "e5m2": 8, "e4m3": 8, "q4f": 4, "e2m1": 4, "q2f": 2, "q8s": 8, "q4s": 4}
BITS |= {"q2s": 2, "e2m3": 6, "e3m2": 6, "u8": 8, "u4": 4, "u2": 2, "u1": 1}
BITS |= {"q3f": 3, "q5f": 5, "q6f": 6, "u3": 3, "u5": 5, "u6": 6}
SCALES = {"f32": "f32", "f16": "f16", "bf16": "bf16", "ue8m0": "f8E8M0FNU", "ue4m3": "f8E4M3FN"}
INTEGER_SCALES = ["u4", "u6", "u8", "q6f", "q8f"]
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


def count_groups(extent, size):
    return 1 if size == "*" else None if extent is None else -(-extent // size)


def count_units(count, bits, unit):
    return None if count is None else count_groups(count * bits, unit)


def count_blocks(shape, block):
    whole = (1,) * (len(shape) - len(block)) + block
    return tuple(map(count_groups, shape, whole)) if block else ()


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
    # With these, `global_scale` is the type of their scales.
    super_block: tuple = ()

    def __str__(self):
        extents = f"[{', '.join(map(str, self.block))}]"
        level = f"block<{extents}>" if self.block else "tensor"
        if self.global_scale:
            level = f"block_tensor<{extents}, {self.global_scale}>"
        if self.super_block:
            outer = f"[{', '.join(map(str, self.super_block))}]"
            level = f"super_block<{extents}, {outer}, {self.global_scale}>"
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
        if self.store == "packed_bits":
            codes[self.axis] = count_units(codes[self.axis], BITS[self.value], 32)
        elif self.is_packed:
            codes[self.axis] = count_groups(codes[self.axis], per_unit[self.store])
        grid, outer = (count_blocks(shape, block) for block in (self.block, self.super_block))
        is_in_words = self.store in ("packed_u32", "packed_bits")
        parts = [("codes", tuple(codes), "i32" if is_in_words else "i8")]
        pair = 1 + (self.mode == "offset")
        if self.scale in INTEGER_SCALES:
            line = count_units(grid[-1], pair * BITS[self.scale], 8)
            parts.append(("scales", (*grid[:-1], line), "i8"))
            outer = (*outer[:-1], count_units(outer[-1], pair, 1))
        else:
            parts.append(("scales", grid, SCALES[self.scale]))
        if self.mode == "zero_point" or (self.mode == "offset" and not self.super_block):
            parts.append(("zeros", grid, "i16" if self.mode == "zero_point" else parts[1][2]))
        if self.global_scale:
            parts.append(("global", outer, SCALES[self.global_scale]))
        return parts


TERNARY = Scheme("q2s")
INT8 = Scheme("q8s", ("*",), "native")
INT4 = Scheme("q4f", (32,), scale="f16")
FP8 = Scheme("e4m3", (), "native")
NVFP4 = Scheme("e2m1", (16,), "packed_native", scale="ue4m3", global_scale="f32")
K_QUANTS = {
    "q2_k": Scheme("u2", (16,), scale="u4", mode="offset"),
    "q3_k": Scheme("q3f", (16,), "packed_bits", scale="q6f"),
    "q4_k": Scheme("u4", (32,), scale="u6", mode="offset"),
    "q5_k": Scheme("u5", (32,), "packed_bits", scale="u6", mode="offset"),
    "q6_k": Scheme("q6f", (16,), "packed_bits", scale="q8f"),
}
K_QUANTS = {
    name: replace(s, global_scale="f16", super_block=(256,)) for name, s in K_QUANTS.items()
}
