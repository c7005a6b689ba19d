"""all-MiniLM-L6-v2 as ONNX, against ONNX Runtime on the same files."""

from __future__ import annotations

import argparse
import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import qnt.onnx
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

Inputs = dict[str, np.ndarray]


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Inputs) -> None:
        self.left = iter([inputs])

    def get_next(self) -> Inputs | None:
        return next(self.left, None)


def quantize(form: str, source: str, path: Path, inputs: Inputs) -> None:
    if form == "dynamic":
        quantization.quantize_dynamic(source, path)
    elif form == "qdq":
        options = {
            "op_types_to_quantize": ["MatMul"],
            "per_channel": True,
            "extra_options": {"MatMulConstBOnly": True},
        }
        # A scale for each channel needs opset 13.
        model = onnx.version_converter.convert_version(onnx.load(source), 13)
        quantization.quantize_static(model, path, Samples(inputs), **options)
    else:
        level = 4 if form == "nbits-int8" else None
        packer = MatMulNBitsQuantizer(
            onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=level
        )
        packer.process()
        packer.model.save_model_to_file(str(path))


def time_in_turns(calls: list[Callable[[], Any]], rounds: int) -> list[float]:
    """Milliseconds. Each contender's threads have stopped spinning before the next starts."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            time.sleep(0.1)
            for _ in range(15):
                start = time.perf_counter()
                call()
                own.append(1e3 * (time.perf_counter() - start))
    return list(map(statistics.median, times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=["dynamic", "qdq", "nbits", "nbits-int8"])
    parser.add_argument("--model", help="the float model's file; by default it is downloaded")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    source = options.model or hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 20000, (1, options.tokens))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    qnt.set_threads(options.threads)

    print(f"| Form | ms | ONNX Runtime | Ratio | Cosine |\n{'|---' * 5}|")
    for form in options.forms:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            quantize(form, source, path, inputs)
            session = onnxruntime.InferenceSession(path, settings)
            function = qnt.compile(qnt.onnx.to_mlir(path, dict.fromkeys(inputs, ids.shape)))
        run = functools.partial(function, *inputs.values())
        ours, theirs = time_in_turns(
            [run, functools.partial(session.run, None, inputs)], options.rounds
        )
        found, expected = run().ravel(), session.run(None, inputs)[0].ravel()
        cosine = found @ expected / np.linalg.norm(found) / np.linalg.norm(expected)
        print(
            f"| {form} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} | {cosine:.4f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
