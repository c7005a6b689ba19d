"""Steps of whole decoders through `compile_decoder`, against the bytes that they must read."""

from __future__ import annotations

import statistics
import time
from typing import Any

import torch
from gpu_harness import print_heading, print_row

GROUPS_OF_128 = "value = q4f, level = block<[128]>, scale = bf16, store = packed_u32"
FIELDS = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
# The type of model, its sizes, and the schemes of its weights and activations.
MODELS = {
    "Llama-3-8B": ("llama", (4096, 14336, 32, 32, 8), GROUPS_OF_128, None),
    "BitNet 2B": ("bitnet", (2560, 6912, 30, 20, 5), "bitnet", "int8"),
}
STEPS = 64


def time_step(decoder: Any, length: int) -> float:
    """In microseconds, from Python and with the choice of each token."""
    ids, samples = torch.randint(1000, (decoder.batch, length), device="cuda"), []
    decoder.reset()
    decoder(ids)
    for _ in range(5):
        decoder.reset(length)
        decoder.synchronize()
        start = time.perf_counter()
        decoder.generate(ids[:, :1], STEPS - 1, stop=())
        samples.append((time.perf_counter() - start) * 1e6 / STEPS)
    return statistics.median(samples)


def time_decoders(bandwidth: float) -> None:
    """It needs the package, with its `models` extra."""
    import qnt.torch
    import transformers

    print_heading("Decoders", "Shape", "Sequences", "Context", "Microseconds", "Floor", "Share")
    for name, (kind, sizes, scheme, activations) in MODELS.items():
        fields = dict(zip(FIELDS.split(), sizes, strict=True))
        config = transformers.AutoConfig.for_model(kind, vocab_size=128256, **fields)
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        qnt.torch.quantize_(model, scheme, activations=activations)
        state = model.state_dict()
        weights = sum(tensor.nbytes for key, tensor in state.items() if "embed" not in key)
        width = config.hidden_size // config.num_attention_heads * config.num_key_value_heads
        for batch, lengths in ((1, (128, 4096)), (16, (4096,)))[: 1 if activations else 2]:
            decoder = qnt.torch.compile_decoder(model, max(lengths) + STEPS, batch)
            for length in lengths:
                cache = 4 * width * config.num_hidden_layers * batch * (length + STEPS // 2)
                floor, step = (weights + cache) / bandwidth, time_step(decoder, length)
                print_row(name, batch, length, round(step), round(floor), f"{floor / step:.0%}")
