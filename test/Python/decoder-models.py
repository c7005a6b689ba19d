# REQUIRES: torch
# RUN: %torch_python %s llama gpt2 gemma3_text qwen3 bitnet
# RUN: %torch_python %s gemma2 qwen2 phi3 gpt_neox falcon gptj opt
# RUN: %torch_python %s mixtral qwen2_moe qwen3_moe granitemoe gpt_oss
"""Compiled decoders give the eager model's logits, for sequences of different lengths."""

import sys

import qnt.torch
from tiny_models import DEVICE, dequantized, draw_ids, make
from torch.testing import assert_close

for kind in sys.argv[1:]:
    print(kind, flush=True)
    model = qnt.torch.quantize_(make(kind).to(DEVICE), "int4")
    ids = draw_ids(2, 16)
    expected = dequantized(model)(ids).logits
    decoder = qnt.torch.compile_decoder(model, context=16, batch=2, cache="f32")
    assert decoder.text.count("= qnt.update") == 4
    assert decoder.text.count("= qnt.routed_matmul") == 6 * ("Experts" in str(model))
    # The last steps are narrower than their rows, since the first sequence is nearly full.
    for counts in [(7, 2), (1, 1), (1, 1), (6, 3), (1, 9)]:
        ends = [length + count for length, count in zip(decoder.lengths, counts, strict=True)]
        rows = [row[start:end] for row, start, end in zip(ids, decoder.lengths, ends, strict=True)]
        wanted = expected[[0, 1], [end - 1 for end in ends]]
        assert_close(decoder(rows), wanted, rtol=0, atol=3e-5)
    assert decoder.lengths == (16, 16)
    # The model is as it was.
    assert model.config._attn_implementation == "eager"
    assert_close(model(ids).logits, expected, rtol=0, atol=3e-5)
