"""Fetching a model's files, by their names, since a mirror may not list them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import transformers

from .. import _native

INDEX = "model.safetensors.index.json"
# These decide what the tensors mean. docs/importing.md lists them.
CONFIGS = [
    "quantization_config.json",
    "quantize_config.json",
    "quant_config.json",
    "hf_quant_config.json",
]


def download(name: str, file: str | None, **options: Any) -> Path:
    """The model's folder, or its GGUF file."""
    if Path(name).exists():
        return Path(name, file or "")

    def fetch(wanted: str) -> str | None:
        lenient = {
            "_raise_exceptions_for_missing_entries": False,
            "_raise_exceptions_for_connection_errors": False,
        }
        path: str | None = transformers.utils.cached_file(name, wanted, **lenient, **options)
        return path

    try:
        first = transformers.utils.cached_file(name, file or "config.json", **options)
        if file:
            return Path(first)
        # All the other files are then of the same commit, and those in the cache need no request.
        options["revision"] = Path(first).parent.name
        if not fetch("model.safetensors") and (index := fetch(INDEX)):
            for shard in sorted(set(json.loads(Path(index).read_bytes())["weight_map"].values())):
                transformers.utils.cached_file(name, shard, **options)
        for config in ("generation_config.json", *CONFIGS):
            fetch(config)
    except OSError as error:
        raise _native.Error(
            f"'{name}' is no file or folder, and can't be downloaded: {error}"
        ) from error
    return Path(first).parent
