# REQUIRES: numpy
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""Each kind of bad file or flag gets its own message, and changes no file."""

import json
import os
import pickle
import resource
from pathlib import Path

import numpy as np
from checkpoints import refused, save

save("m.safetensors", {"w": np.ones((40, 70), "f4"), "mask": np.ones(2, bool)})
save("other.safetensors", {"a": np.float32(1)})
Path("lfs.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
Path("cut.safetensors").write_bytes(Path("m.safetensors").read_bytes()[:-1])
Path("old").mkdir()
Path("old/pytorch_model.bin").write_bytes(pickle.dumps({}))
os.symlink("m.safetensors", "link.safetensors")
for name, shard in [
    ("gone", "gone.safetensors"),
    ("up", "../m.safetensors"),
    ("stale", "other.safetensors"),
]:
    Path(f"{name}.json").write_text(json.dumps({"weight_map": {"w": shard}}))
entry = b'"w": {"dtype": "I8", "shape": [], "data_offsets": [0, 1]}'
for header in [b"{%s,}", b"{%s /* a */}", b'{%s, "__metadata__": NaN}', b"\xef\xbb\xbf{%s}"]:
    text = header % entry
    Path("loose.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + b"\0")
    refused("in its header: expected JSON", "loose.safetensors", "--list")
for message, *arguments in [
    ("Git LFS pointer", "lfs.safetensors", "--list"),
    ("truncated, so download it again", "cut.safetensors", "--list"),
    ("pickle", "old/pytorch_model.bin", "--list"),
    ("pickle", "old", "--list"),
    ("the shard 'gone.safetensors' is missing", "gone.json", "--list"),
    ("a shard in the index's folder", "up.json", "--list"),
    ("tensor 'w' is missing from the shards", "stale.json", "--list"),
    ("is an input", "m.safetensors", "-o", "link.safetensors"),
    ("can't tell a format", "m.safetensors", "-o", "m.onnx"),
    ("can't write 'none/x.mlir'", "m.safetensors", "-o", "none/x.mlir"),
    ("can't use the scheme 'int3'", "m.safetensors", "--quantize=int3", "--report"),
    ("need --quantize", "m.safetensors", "--skip=x", "--list"),
    ("has no tensor 'x'", "m.safetensors", "--tensor=x", "--list"),
    ("GGUF has no type for BOOL", "m.safetensors", "-o", "m.gguf"),
    ("nothing to do", "m.safetensors"),
]:
    refused(message, *arguments)

# A full disk.
for output in ("q.safetensors", "q.mlir", "q.mlirbc"):
    Path(output).write_text("earlier")
    refused(
        f"can't write '{output}'",
        *("m.safetensors", "-o", output),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
    )
