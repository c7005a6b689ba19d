# REQUIRES: torch
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s
"""Tiny random models of transformers: running, saving and loading them."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import qnt.torch
import torch
import transformers as hf
from expect import raises
from qnt.torch import QuantizedWeight
from torch.testing import assert_close

torch.manual_seed(0)
torch.set_grad_enabled(False)
hf.logging.disable_progress_bar()
IDS = torch.tensor([[1, 63, 20, 7]])
SIZES = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 1}
ATTENTION = SIZES | {"num_attention_heads": 2}
WIDTH = {"intermediate_size": 32}

MODELS = {
    "llama": hf.LlamaForCausalLM(hf.LlamaConfig(**ATTENTION, **WIDTH)),
    "tied": hf.LlamaForCausalLM(hf.LlamaConfig(**ATTENTION, **WIDTH, tie_word_embeddings=True)),
    # Its layers have transposed weights.
    "gpt2": hf.GPT2LMHeadModel(hf.GPT2Config(**ATTENTION, bos_token_id=0, eos_token_id=0)),
    # Its layers are a subclass that multiplies by `weight.T`.
    "falcon": hf.FalconForCausalLM(hf.FalconConfig(**ATTENTION)),
    # Its tied layer has a bias.
    "bert": hf.BertForMaskedLM(hf.BertConfig(**ATTENTION, **WIDTH)),
    # It reads its layers' weights.
    "mamba": hf.Mamba2ForCausalLM(
        hf.Mamba2Config(**SIZES, state_size=8, num_heads=4, head_dim=16, n_groups=1, chunk_size=8)
    ),
}


def list_quantized(model):
    return [name for name, w in model.named_parameters() if isinstance(w, QuantizedWeight)]


for name, model in MODELS.items():
    print(name, flush=True)
    twin = copy.deepcopy(model.eval())
    qnt.torch.quantize_(model, "int8")
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        theirs.copy_(ours)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear | hf.Conv1D):
            assert isinstance(layer.weight, QuantizedWeight)
    logits = model(IDS).logits
    assert_close(logits, twin(IDS).logits, rtol=1e-4, atol=1e-4)

    model.save_pretrained(name, max_shard_size="8KB")
    config = json.loads(Path(name, "config.json").read_text())
    assert config["quantization_config"] == {"quant_method": "qnt"}
    loaded = type(model).from_pretrained(name)
    assert list_quantized(loaded) == list_quantized(model)
    assert torch.equal(loaded(IDS).logits, logits)
    loaded.save_pretrained("again")
    assert torch.equal(type(model).from_pretrained("again")(IDS).logits, logits)

body = hf.AutoModel.from_pretrained("tied")
assert torch.equal(body(IDS)[0], MODELS["tied"].model(IDS)[0])
halved = hf.AutoModelForCausalLM.from_pretrained("llama", dtype=torch.bfloat16)
assert halved.generate(IDS, max_new_tokens=2, min_new_tokens=2).shape == (1, 6)
assert halved(IDS).logits.dtype == torch.bfloat16
with raises("of shape (48, 32), but the checkpoint has (32, 32)"):
    hf.AutoModel.from_pretrained("llama", intermediate_size=48)

script = "import transformers; transformers.AutoModelForCausalLM.from_pretrained('llama')"
done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
assert done.returncode == 1 and "ignore_mismatched_sizes" in done.stderr, done.stderr
