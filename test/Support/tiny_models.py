"""Tiny random language models of transformers."""

import copy

import torch
import transformers as hf
from qnt.torch import QuantizedWeight

hf.logging.disable_progress_bar()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORDS = 96
COMMON = {"vocab_size": WORDS, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
COMMON |= {
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
    "initializer_range": 0.1,
}
GROUPED = {"intermediate_size": 96, "num_key_value_heads": 1}
SLIDING = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2}
CONFIGS = {
    "llama": GROUPED | {"tie_word_embeddings": True},
    "qwen3": GROUPED | {"head_dim": 32},
    "gemma3_text": GROUPED | SLIDING | {"head_dim": 32},
    "gpt2": {},
    "bitnet": GROUPED,
    # Soft caps.
    "gemma2": GROUPED | SLIDING | {"head_dim": 32, "attn_logit_softcapping": 0.5},
    # Biases.
    "qwen2": GROUPED,
    # Q, K and V in one layer.
    "phi3": GROUPED,
    # RoPE on a part of each head.
    "gpt_neox": {"intermediate_size": 96},
    # These spell their attention out.
    "falcon": {},
    "gptj": {"rotary_dim": 8},
    # It would make a mask as long as the sequence.
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 64},
    "mixtral": GROUPED | {"num_local_experts": 4},
    # A shared expert, and rows that don't fill a panel.
    "qwen2_moe": GROUPED
    | EXPERTS
    | {"moe_intermediate_size": 40, "shared_expert_intermediate_size": 128},
    "qwen3_moe": GROUPED | EXPERTS | {"moe_intermediate_size": 32, "norm_topk_prob": True},
    "granitemoe": GROUPED | {"num_local_experts": 8, "num_experts_per_tok": 3},
    # Sinks, biases, and gate and up in turns.
    "gpt_oss": GROUPED
    | SLIDING
    | {"head_dim": 32, "num_local_experts": 4, "num_experts_per_tok": 2},
    # These are refused.
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "mamba": {"state_size": 4},
}


def make(kind, **changes):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(kind, **(COMMON | CONFIGS[kind] | changes))
    model = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1 or name.endswith("_bias"):
            parameter.data += torch.randn_like(parameter) / 8
    return model.requires_grad_(False)


def dequantized(model):
    """A copy with the same weights, which runs none of our kernels."""
    twin = copy.deepcopy(model)
    for module in twin.modules():
        for name, weight in module._parameters.items():
            if isinstance(weight, QuantizedWeight):
                module._parameters[name] = torch.nn.Parameter(weight.dequantize(), False)
    return twin


def draw_ids(*shape):
    return torch.randint(WORDS, shape, device=DEVICE)
