"""Steps of whole decoders through `compile_decoder`, beside PyTorch and their floor."""

from __future__ import annotations

import statistics
import time
from typing import Any

import torch
from gpu_decoder_peer import TorchDecoder
from gpu_harness import print_heading, print_row, race

GROUPS_OF_128 = "value = q4f, level = block<[128]>, scale = bf16, store = packed_u32"
FIELDS = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
# The type of model, its sizes, and the schemes of its weights and activations.
MODELS = {
    "Llama-3-8B": ("llama", (4096, 14336, 32, 32, 8), GROUPS_OF_128, None),
    "BitNet 2B": ("bitnet", (2560, 6912, 30, 20, 5), "bitnet", "int8"),
}
# The sequences, the cache and the contexts. BitNet has only the first.
CASES = [(1, "bf16", (128, 4096)), (16, "bf16", (4096,)), (16, "fp8", (4096,))]
STEPS = 64


def time_generating(decoder: Any, length: int) -> float:
    """The microseconds of a step from Python, with the choice of each token."""
    token, samples = torch.zeros((decoder.batch, 1), dtype=torch.int64), []
    for _ in range(3):
        decoder.reset(length - 1)
        decoder.synchronize()
        start = time.perf_counter()
        decoder.generate(token, STEPS - 1, stop=())
        samples.append((time.perf_counter() - start) * 1e6 / STEPS)
    return statistics.median(samples)


def time_steps(decoder: Any, peer: TorchDecoder, length: int) -> list[float]:
    """Ours and PyTorch's in CUDA graphs, and then ours from Python."""
    decoder.reset()
    decoder(torch.randint(1000, (decoder.batch, length - 1), device="cuda"))
    generating = time_generating(decoder, length)
    # The graph stays at one position, on the stream that has the decoder's workspace.
    steps = decoder._steps
    steps.starts.fill_(length - 1)
    steps.known = None
    torch.cuda.synchronize()
    with torch.cuda.stream(steps.stream):
        contenders = [(lambda _: steps.launch(steps.token), 1), (lambda _: peer.step(length), 1)]
        return [*race(contenders, rounds=7, launches=2, stream=steps.stream), generating]


def time_decoders(bandwidth: float) -> None:
    """It needs the package, with its `models` extra."""
    import qnt.torch
    import transformers

    columns = ["Shape", "Sequences", "Cache", "Context", "qnt", "PyTorch", "ratio"]
    print_heading("Decoders, in microseconds", *columns, "floor", "share", "generate()")
    for name, (kind, sizes, scheme, activations) in MODELS.items():
        fields = dict(zip(FIELDS.split(), sizes, strict=True))
        config = transformers.AutoConfig.for_model(kind, vocab_size=128256, **fields)
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        qnt.torch.quantize_(model, scheme, activations=activations)
        state = model.state_dict()
        weights = sum(tensor.nbytes for key, tensor in state.items() if "embed" not in key)
        for batch, cache, lengths in CASES[: 1 if activations else None]:
            capacity = max(lengths) + STEPS
            decoder = qnt.torch.compile_decoder(model, capacity, batch, cache)
            peer = TorchDecoder(config, batch, capacity)
            for length in lengths:
                floor = (weights + decoder._steps.state.nbytes * length / capacity) / bandwidth
                ours, theirs, generating = time_steps(decoder, peer, length)
                times = [round(ours), round(theirs), theirs / ours, round(floor)]
                print_row(
                    name, batch, cache, length, *times, f"{floor / ours:.0%}", round(generating)
                )
