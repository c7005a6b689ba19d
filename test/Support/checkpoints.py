"""Writes small checkpoints, and reads them back through quant-translate."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from commands import assert_refused, run_tool

DTYPES = {"F64": "f8", "F32": "f4", "F16": "f2", "BF16": ml_dtypes.bfloat16, "BOOL": "?"}
DTYPES |= {"F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2}
DTYPES |= {"F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz, "F8_E8M0": ml_dtypes.float8_e8m0fnu}
DTYPES |= {f"{kind}{8 * size}": f"{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)}
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def save(path, tensors, metadata=None):
    """The header isn't padded, so the data is seldom aligned."""
    header, data = {"__metadata__": metadata} if metadata else {}, []
    offset = 0
    for name, array in tensors.items():
        array = np.asarray(array)
        offsets = [offset, offset := offset + array.nbytes]
        header[name] = {"dtype": NAMES[array.dtype], "shape": array.shape, "data_offsets": offsets}
        data.append(array.tobytes())
    text = json.dumps(header).encode()
    Path(path).write_bytes(b"".join([len(text).to_bytes(8, "little"), text, *data]))
    return path


def load(path):
    """The tensors, and the metadata."""
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header, tensors = json.loads(data[8:start]), {}
    metadata = header.pop("__metadata__", {})
    for name, entry in header.items():
        first, last = (start + offset for offset in entry["data_offsets"])
        tensors[name] = np.frombuffer(data[first:last], DTYPES[entry["dtype"]]).reshape(
            entry["shape"]
        )
    return tensors, metadata


def save_model(folder, tensors, config=None):
    Path(folder).mkdir(exist_ok=True)
    save(f"{folder}/model.safetensors", tensors)
    Path(folder, "config.json").write_text(json.dumps({"quantization_config": config}))
    return folder


def translate(*arguments):
    return run_tool("quant-translate", *arguments)


def dequantize(path, *flags, folder="."):
    output = Path(folder, "dequantized.safetensors")
    translate(path, "--dequantize", "-o", output, *flags)
    return load(output)[0]


def refused(message, *arguments, **options):
    assert_refused(message, "quant-translate", *arguments, **options)
