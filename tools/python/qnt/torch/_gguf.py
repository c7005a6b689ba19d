"""What a GGUF file's metadata and names mean to `transformers`."""

from __future__ import annotations

import base64
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from .. import _native
from .._files import Entry
from .._tensor import QuantizedTensor


@dataclass(frozen=True)
class Architecture:
    model_type: str
    # llama.cpp rotates neighbouring rows of Q and K, and transformers the halves of a head.
    pairs_rows: bool = False
    # What the file has added to the gains of norms.
    norm_offset: int = 0


ARCHITECTURES = {
    "llama": Architecture("llama", pairs_rows=True),
    "qwen2": Architecture("qwen2"),
    "qwen3": Architecture("qwen3"),
    "gemma3": Architecture("gemma3_text", norm_offset=1),
    "gpt2": Architecture("gpt2"),
    "granitemoe": Architecture("granitemoe", pairs_rows=True),
}
# From the keys after the architecture's name, to a config's.
FIELDS = {
    "context_length": "max_position_embeddings",
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
    "attention.sliding_window": "sliding_window",
    "final_logit_softcapping": "final_logit_softcapping",
}
GRANITE_FIELDS = {
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
# From the names of Granite's experts and routers, once they are stacked, to the file's.
EXPERTS = {
    r".*\.(\d+)\..*\.experts\.(\w+)_proj\.weight": r"blk.\1.ffn_\2_exps.weight",
    r".*\.(\d+)\..*\.router\.weight": r"blk.\1.ffn_gate_inp.weight",
}
ROPE_FIELDS = {
    "rope.freq_base": "rope_theta",
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
}
# The tensors' shapes say these again.
REDUNDANT = {"vocab_size", "attention.value_length", "rope.freq_base_swa"}
# Llama 3's scaling of RoPE is stored only as the divisor of each frequency.
DIVISORS = "rope_freqs.weight"
# `struct`'s letter for each of GGUF's types. Text and arrays have none.
LETTERS = "BbHhIif?  Qqd"


def read_metadata(checkpoint: _native.Checkpoint) -> dict[str, Any]:
    """Text and numbers. An array is None."""
    metadata: dict[str, Any] = {}
    for key, value in checkpoint.list_metadata():
        if key.startswith("gguf:"):
            typed = base64.b64decode(value[:16])
            letter = LETTERS[typed[0]].strip()
            metadata[key[5:]] = struct.unpack_from(f"<{letter}", typed, 4)[0] if letter else None
        else:
            metadata[key] = value
    return metadata


def permute_rows(tensor: Any, order: torch.Tensor) -> Any:
    """A row of a GGUF type has its own codes and scales, so they move with it."""
    if not isinstance(tensor, QuantizedTensor):
        return tensor[order]
    parts = [
        part.view(torch.uint8)[order].view(part.dtype) if part.ndim else part
        for part in tensor.storage
    ]
    return QuantizedTensor(parts, tensor.shape, tensor.scheme)


class GgufModel:
    def __init__(self, checkpoint: _native.Checkpoint, entries: list[Entry], home: Any) -> None:
        self.metadata = read_metadata(checkpoint)
        self.name = self.metadata.get("general.architecture")
        if self.name not in ARCHITECTURES:
            raise _native.Error(
                f"expected a GGUF model of one of {', '.join(ARCHITECTURES)}, but it is "
                f"{self.name}; open the model that it was converted from"
            )
        self.architecture = ARCHITECTURES[self.name]
        self.entries, self.home = {entry.name: entry for entry in entries}, home

    def make_config(self) -> Any:
        prefix = f"{self.name}."
        given = {
            k.removeprefix(prefix): v for k, v in self.metadata.items() if k.startswith(prefix)
        }
        known = FIELDS | (GRANITE_FIELDS if self.name == "granitemoe" else {})
        fields = {known[key]: value for key, value in given.items() if key in known}
        if "token_embd.weight" not in self.entries or "num_attention_heads" not in fields:
            raise _native.Error("expected a whole model in the GGUF file, with its metadata")
        head = fields.setdefault("head_dim", fields["hidden_size"] // fields["num_attention_heads"])
        if given.get("rope.dimension_count") == head:
            del given["rope.dimension_count"]
        unknown = [
            k
            for k, v in given.items()
            if v is None or (v and k not in {*known, *ROPE_FIELDS, *REDUNDANT})
        ]
        if unknown:
            raise _native.Error(
                f"the file has {', '.join(prefix + key for key in unknown)}, "
                "which may change the model; pass its config="
            )
        fields.setdefault("num_key_value_heads", fields["num_attention_heads"])
        fields["vocab_size"] = self.entries["token_embd.weight"].shape[0]
        fields["tie_word_embeddings"] = "output.weight" not in self.entries
        fields["attention_bias"] = "blk.0.attn_q.bias" in self.entries
        for role in ("bos", "eos", "pad"):
            fields[f"{role}_token_id"] = self.metadata.get(
                f"tokenizer.ggml.{role.replace('pad', 'padding')}_token_id"
            )
        fields["rope_parameters"] = self.make_rope(given)
        self.add_particulars(fields, given)
        return transformers.AutoConfig.for_model(self.architecture.model_type, **fields)

    def make_rope(self, given: dict[str, Any]) -> dict[str, Any]:
        rope = {"rope_theta": 10000.0} | {
            name: given[key] for key, name in ROPE_FIELDS.items() if key in given
        }
        if rope.get("rope_type", "none") == "none":
            rope = {"rope_type": "default", "rope_theta": rope["rope_theta"]}
        if DIVISORS in self.entries:
            # All published models have these, and `check_frequencies` finds any that doesn't.
            rope |= {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
            rope["factor"] = float(self.entries[DIVISORS].read(self.home).max())
            rope["original_max_position_embeddings"] = 8192
        return rope

    def add_particulars(self, fields: dict[str, Any], given: dict[str, Any]) -> None:
        """What llama.cpp knows of an architecture, and so keeps out of its files."""
        if self.name == "gpt2":
            fields["n_inner"] = fields.pop("intermediate_size")
            del fields["rope_parameters"]
        if self.name == "gemma3":
            local = {"rope_type": "default", "rope_theta": given.get("rope.freq_base_swa", 10000.0)}
            fields["rope_parameters"] = {
                "full_attention": fields["rope_parameters"],
                "sliding_attention": local,
            }
            # Only the model of 27B, which has 62 layers, scales its queries otherwise.
            wide = fields["hidden_size"] // fields["num_attention_heads"]
            fields["query_pre_attn_scalar"] = (
                wide if fields["num_hidden_layers"] == 62 else fields["head_dim"]
            )
            if not fields.get("sliding_window"):
                fields["layer_types"] = ["full_attention"] * fields["num_hidden_layers"]

    def check_frequencies(self, model: Any) -> None:
        if DIVISORS not in self.entries:
            return
        divisors = self.entries[DIVISORS].read(self.home)
        plain = model.config.rope_parameters["rope_theta"] ** (
            -torch.arange(len(divisors)) / len(divisors)
        )
        frequencies = model.base_model.rotary_emb.inv_freq.cpu()
        if plain.shape != frequencies.shape or not torch.allclose(
            plain / divisors, frequencies, rtol=1e-4, atol=0
        ):
            raise _native.Error(
                f"the file's {DIVISORS} doesn't match the model's RoPE; pass its config="
            )

    def match_names(self, model: Any, names: Iterable[str]) -> dict[str, str]:
        """From the file's names to the model's. Of tied weights, each has its own."""
        try:
            import gguf
        except ImportError as error:
            raise _native.Error("GGUF models need a package; run: pip install gguf") from error
        kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == self.name)
        table = gguf.get_tensor_name_map(kind, model.config.num_hidden_layers)
        matched: dict[str, str] = {}
        for name in names:
            for pattern, own in EXPERTS.items():
                if match := re.fullmatch(pattern, name):
                    matched[match.expand(own)] = name
            for spelling in (name, name.removeprefix(f"{model.base_model_prefix}.")):
                if found := table.get_name(spelling, try_suffixes=(".weight", ".bias")):
                    matched.setdefault(found, name)
        return matched

    def convert(self, name: str, tensor: Any, config: Any) -> Any:
        """Undoes what llama.cpp's converter did to the tensor of this name."""
        heads = {"attn_q": "num_attention_heads", "attn_k": "num_key_value_heads"}.get(
            name.split(".")[-2]
        )
        if self.architecture.pairs_rows and heads:
            rows = torch.arange(tensor.shape[0]).reshape(getattr(config, heads), -1, 2)
            return permute_rows(tensor, rows.transpose(1, 2).reshape(-1))
        if self.architecture.norm_offset and name.endswith("norm.weight"):
            return tensor.float() - self.architecture.norm_offset
        return tensor
