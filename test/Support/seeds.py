"""Writes valid inputs of each parser into the folders that test/Fuzz/parsers.cpp reads."""

import contextlib
import io
import runpy
import sys
import tempfile
import zlib
from pathlib import Path

import checkpoints
import commands
import numpy as np
from draw import draw_scheme

corpus = Path(sys.argv[1]).resolve()


def add(parser, data):
    (corpus / parser).mkdir(parents=True, exist_ok=True)
    (corpus / parser / f"seed-{zlib.crc32(data):08x}").write_bytes(data)


def keep_input(*arguments, **options):
    path = Path(arguments[1])
    if (path / "model.safetensors").exists() and (path / "config.json").exists():
        parts = [(path / name).read_bytes() for name in ("config.json", "model.safetensors")]
        add("config", b"\0".join(parts))
    elif path.suffix in (".gguf", ".safetensors") and path.is_file():
        add(path.suffix[1:], path.read_bytes()[: 1 << 16])
    return attempt(*arguments, **options)


attempt, commands.attempt = commands.attempt, keep_input
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    for name in ("layers.py", "gguf-files.py"):
        with contextlib.suppress(ImportError):
            runpy.run_path(str(Path(__file__).resolve().parents[1] / "Checkpoint" / name))
    rng = np.random.default_rng(0)
    checkpoints.save("w.safetensors", {"w": np.float32(rng.standard_normal((3, 20)))})
    for _ in range(20):
        scheme = draw_scheme(rng, 2)
        text = f"3x20xf32, {scheme}>".encode()
        add("syntax", text)
        # This also keeps its input. Some schemes would grow the tensor, and burn lacks others.
        with contextlib.suppress(AssertionError):
            checkpoints.translate("w.safetensors", f"--quantize={scheme}", "-o", "q.safetensors")
            checkpoints.translate("q.safetensors", "-o", "w.burn")
            add("burn", text + b"\0" + Path("w.burn").read_bytes())

for array in (np.ones((2, 3), ">f4", "F"), np.int64(3), np.zeros((0, 2), "?")):
    np.save(file := io.BytesIO(), array)
    add("npy", file.getvalue())
add("syntax", b"?x8xf16, #qnt.scheme<int4>, #qnt.panels<version = 3, k_is_last = true>>")
add("config", b'{"weight_map": {"w": "model.safetensors"}}\0\2' + bytes(7) + b"{}")
# The code of a tensor, 3x20, f32, and a scheme of q4f in blocks of 32.
add("bytecode", bytes([0, 2, 6, 40, ord("f"), 0, 3, 1, 1, 64, 1, 0, 2, 1, 0, 0]))
