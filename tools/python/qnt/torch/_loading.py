"""Filling a model of `transformers` from a checkpoint, one tensor at a time."""

from __future__ import annotations

import copy
import hashlib
import json
import math
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from torch import nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key
from transformers.quantizers.quantizers_utils import should_convert_module

from .. import _native
from .._arrays import home_on
from .._files import Entry, list_entries
from .._ops import quantize_and_check
from .._panels import describe_store
from .._tensor import QuantizedTensor
from . import _bitnet
from ._expert_entries import ExpertEntry, collect_experts, is_expert
from ._experts import FACTORS, is_joined, stack, unstack_floats
from ._gguf import DIVISORS, GgufModel
from ._layers import Holder, choose_layers, find_holders, install
from ._ranks import World
from ._schemes import choose_schemes, is_conv1d
from ._shares import Share, list_grains, take
from ._splitting import Splitter
from ._state import is_encoded, read_line
from ._transformed import WEIGHT, separate_transforms, transform_inputs
from ._transformers import mark_as_quantized
from ._weight import QuantizedWeight

Source = Entry | ExpertEntry
# Scales of activations and caches, and buffers that older models saved.
UNUSED = (
    r"\.(input|output|[qkv]|prob)_(global_scale|scale|scale_ub|zero_point)$"
    r"|\.(inv_freq|position_ids|masked_bias)$"
)


def make_empty(config: Any, dtype: torch.dtype) -> Any:
    """Its parameters take no memory. Its buffers are computed, since checkpoints lack most."""
    named = [getattr(transformers, name, None) for name in config.architectures or ()]
    with torch.device("meta"):
        if named and named[0]:
            model = named[0]._from_config(config, dtype=dtype)
        else:
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for module in model.modules():
        for name, buffer in module._buffers.items():
            module._buffers[name] = (
                buffer if buffer is None else torch.zeros_like(buffer, device="cpu")
            )
        # Drawing random numbers on the meta device is slow, and serves nothing.
        if not module._buffers:
            module._is_hf_initialized = True
    with torch.random.fork_rng(devices=[]):
        model.initialize_weights()
    for module in list(filter(is_joined, model.modules())):
        stack(module)
    return model.eval()


def match_names(model: Any, entries: list[Entry], state: dict[str, Any]) -> dict[str, str]:
    """From a checkpoint's names to the model's, by the library's own tables."""
    rules = get_model_conversion_mapping(model)
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    converters = [rule for rule in rules if not isinstance(rule, WeightRenaming)]
    matched = {}
    for name in (entry.name for entry in entries):
        renamed, converted = rename_source_key(
            name, renamings, [] if is_expert(name) else converters, model.base_model_prefix, state
        )
        if name not in state and converted:
            raise _native.Error(
                f"transformers joins or splits '{name}' as it loads, which can't be done to codes; "
                "open the model with transformers, and call quantize_"
            )
        matched[name] = name if name in state else renamed
    return matched


def read_activations(path: Path) -> dict[str, str | None]:
    """What `save_pretrained` kept beside each of our weights."""
    found = {}
    for file in sorted(path.glob("*.safetensors")) if path.is_dir() else [path]:
        with safetensors.safe_open(file, "pt") as opened:
            for name in opened.keys():  # noqa: SIM118
                if is_encoded(tensor := opened.get_tensor(name)):
                    found[name.replace(WEIGHT, "weight")] = json.loads(read_line(tensor))[
                        "activations"
                    ]
    return found


class Loader:
    def __init__(
        self,
        path: Path,
        config: Any,
        dtype: torch.dtype | None,
        device: torch.device,
        world: World | None,
    ) -> None:
        checkpoint = _native.open_checkpoint(str(path), "", (), "")
        self.entries, self.transforms = separate_transforms(list_entries(checkpoint))
        self.home, self.device, self.world = home_on("cpu"), device, world
        self.shares: dict[tuple[nn.Module, str], Share] = {}
        self.gguf = (
            GgufModel(checkpoint, self.entries, self.home) if path.suffix == ".gguf" else None
        )
        folder = path if path.is_dir() else path.parent
        if isinstance(config, transformers.PreTrainedConfig):
            config = copy.deepcopy(config)
        elif config is None and self.gguf:
            config = self.gguf.make_config()
        else:
            config = transformers.AutoConfig.from_pretrained(
                config or folder, trust_remote_code=False
            )
        method = vars(config).pop("quantization_config", None) or {}
        self.method: dict[str, Any] = method if isinstance(method, dict) else method.to_dict()
        if dtype is None and device.type == "cuda":
            dtype = torch.bfloat16 if config.dtype == torch.bfloat16 else torch.float16
        self.model = make_empty(config, dtype or torch.float32)
        if (
            not self.gguf
            and (folder / "generation_config.json").exists()
            and self.model.can_generate()
        ):
            self.model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        self.notes: list[str] = []
        self.activations = (
            read_activations(path) if self.method.get("quant_method") == "qnt" else {}
        )

    def find_sources(self) -> dict[str, Source]:
        """The entry of each of the model's tensors that has one."""
        state = self.model.state_dict(keep_vars=True)
        if self.gguf:
            self.gguf.check_frequencies(self.model)
            names = self.gguf.match_names(self.model, state)
        else:
            names = match_names(self.model, self.entries, state)
        named = {names.get(entry.name, entry.name): entry for entry in self.entries}
        sources: dict[str, Source] = {**collect_experts(self.model, named)}
        for name, entry in named.items():
            path, _, attribute = name.rpartition(".")
            if attribute in FACTORS.values() and f"{path}.up_proj.weight" in state:
                state[name] = torch.empty(entry.shape)
                self.model.get_submodule(path).register_buffer(attribute, state[name])
            if name in state and len(entry.shape) == 3 and state[name].ndim == 2:
                sources[name] = ExpertEntry(entry.name, [entry], entry.shape[0], slice(None))
            elif name in state:
                sources[name] = entry
        ignored = "|".join(
            [UNUSED, DIVISORS, *(self.model._keys_to_ignore_on_load_unexpected or ())]
        )
        unused = [
            e.name
            for name, e in named.items()
            if name not in sources and not re.search(ignored, e.name)
        ]
        if unused and self.gguf:
            raise _native.Error(f"{type(self.model).__name__} has no place for {unused[:8]}")
        if unused:
            self.notes.append(
                f"the model has no place for {len(unused)} tensors, such as '{unused[0]}'"
            )
        return sources

    def group_holders(self, sources: dict[str, Source]) -> list[tuple[Source, list[Holder]]]:
        """Tied weights share an entry, unless the checkpoint has different ones for them."""
        groups, missing = [], []
        for holders in find_holders(self.model).values():
            names = [f"{holder.path}.{holder.attribute}".lstrip(".") for holder in holders]
            found = [sources[name] for name in names if name in sources]
            if not found:
                missing.append(names[0])
                continue
            shared = []
            for name, holder in zip(names, holders, strict=True):
                if name in sources and not self.are_same(sources[name], found[0]):
                    groups.append((sources[name], [holder]))
                    self.model.config.tie_word_embeddings = False
                else:
                    shared.append(holder)
            groups.append((found[0], shared))
        if missing:
            raise _native.Error(
                f"the checkpoint lacks {len(missing)} of the model's weights: {missing[:8]}"
            )
        # The largest come first, while the least else is in memory.
        return sorted(groups, key=lambda group: -math.prod(group[0].shape))

    def are_same(self, a: Any, b: Any) -> bool:
        if a is b or (a.shape, a.scheme, a.format) != (b.shape, b.scheme, b.format):
            return a is b
        digests = [
            [hashlib.sha256(part[0]).digest() for part in e.checkpoint.read_parts(e.number)]
            for e in (a, b)
        ]
        return digests[0] == digests[1]

    def is_trained_ternary(self, holder: Holder) -> bool:
        skipped = self.method.get("modules_to_not_convert") or []
        return bool(
            self.method.get("quant_method") == "bitnet"
            and isinstance(holder.module, nn.Linear)
            and holder.attribute == "weight"
            and holder.module is not self.model.get_output_embeddings()
            and should_convert_module(holder.path, skipped)
        )

    def choose_floats(
        self, scheme: str, rules: Mapping[str, str] | None, skip: str | None
    ) -> dict[nn.Module, str]:
        """The scheme of each module whose float weight is to be quantized."""
        schemes = choose_schemes(self.model, scheme, rules)
        chosen, left = choose_layers(self.model, schemes, skip, may_be_empty=True)
        self.notes += [f"left in floats: {'; '.join(left)}"] * bool(left)
        modules = {holder.module for _, _, holders in chosen for holder in holders}
        table, head = self.model.get_input_embeddings(), self.model.get_output_embeddings()
        paths = [holder.path for holder in find_holders(self.model)[id(table.weight)]]
        if len(paths) == 1 and not (skip and re.search(skip, paths[0])):
            modules.add(table)
        own = {module: schemes[id(module.weight)] for module in modules}
        return {
            module: scheme
            for module, scheme in own.items()
            if module not in (table, head) or not describe_store(scheme).is_ternary
        }

    def read(self, entry: Source, layer: str, share: Share | None) -> Any:
        if isinstance(entry, ExpertEntry):
            tensor = entry.read(self.home, share)
            if entry.scales is not None:
                path, _, name = layer.rpartition(".")
                self.model.get_submodule(path).register_buffer(FACTORS[name], entry.scales)
            return tensor
        tensor = entry.read(self.home)
        if self.gguf:
            tensor = self.gguf.convert(entry.name, tensor, self.model.config)
        return take(tensor, share)

    def plan_shares(
        self, world: World, groups: list[tuple[Source, list[Holder]]], chosen: dict[nn.Module, str]
    ) -> Splitter:
        if self.transforms:
            raise _native.Error("can't split layers that reorder or rescale their inputs")
        schemes = {
            holder.module: entry.scheme or chosen.get(holders[0].module)
            for entry, holders in groups
            for holder in holders
            if holder.attribute == "weight"
        }
        splitter = Splitter(world, schemes.get)
        splitter.split(self.model)
        self.shares = splitter.shares
        return splitter

    def fill(
        self,
        entry: Source,
        holders: list[Holder],
        scheme: str | None,
        activations: str | None,
        options: Any,
    ) -> None:
        _, module, attribute = holders[0]
        empty, share = getattr(module, attribute), self.shares.get((module, attribute))
        activations = activations or self.activations.get(entry.name)
        # Quantized matrices, and all of GGUF's, are [N, K] whatever the module keeps.
        is_transposed = is_conv1d(module) and attribute == "weight"
        is_flipped = is_transposed and bool(entry.scheme or self.gguf)
        if tuple(entry.shape)[:: -1 if is_flipped else 1] != empty.shape:
            raise _native.Error(
                f"expected shape {tuple(empty.shape)}, but the checkpoint has {entry.shape}"
            )
        # A scale that spans the cut is calibrated on the whole.
        needs_whole = not entry.scheme and (
            self.is_trained_ternary(holders[0])
            or bool(
                share
                and scheme
                and attribute == "weight"
                and None in list_grains(scheme, share.axis)
            )
        )
        tensor = self.read(entry, holders[0].path, None if needs_whole else share)
        if self.is_trained_ternary(holders[0]):
            tensor = tensor if entry.scheme else _bitnet.quantize_as_trained(tensor)
            activations = _bitnet.ACTIVATIONS
        elif scheme and not entry.scheme and attribute == "weight":
            rows = tensor.T if is_transposed and not is_flipped else tensor
            tensor, loss = quantize_and_check(rows, scheme, **options)
            del rows
            self.notes += [f"tensor '{entry.name}': {loss}"] * bool(loss)
        tensor = take(tensor, share if needs_whole else None)
        if isinstance(tensor, QuantizedTensor) and tensor.ndim == 2:
            install(
                QuantizedWeight.of(
                    tensor.to(self.device), empty.dtype, activations, is_transposed, copies=False
                ),
                holders,
            )
            return
        if isinstance(tensor, QuantizedTensor):
            raise _native.Error(
                f"only matrices stay quantized in a model, but it has shape {entry.shape}"
            )
        floats = (tensor.T if is_flipped else tensor).to(self.device, empty.dtype).contiguous()
        parameter = nn.Parameter(floats, requires_grad=empty.requires_grad)
        for _, module, attribute in holders:
            setattr(module, attribute, parameter)

    def load(
        self,
        scheme: str | None,
        rules: Mapping[str, str] | None,
        activations: str | None,
        skip: str | None,
        progress: bool,
        options: Any,
    ) -> Any:
        sources = self.find_sources()
        chosen = {} if scheme is None else self.choose_floats(scheme, rules, skip)
        groups = self.group_holders(sources)
        splitter = self.world and self.plan_shares(self.world, groups, chosen)
        for name, entry in sources.items():
            path, _, attribute = name.rpartition(".")
            if attribute in (module := self.model.get_submodule(path))._buffers:
                whole = module._buffers[attribute].copy_(entry.read(self.home))
                module._buffers[attribute] = take(whole, self.shares.get((module, attribute)))
        transformed = []
        for entry, holders in transformers.utils.logging.tqdm(
            groups, desc="Loading weights", disable=not progress
        ):
            try:
                self.fill(entry, holders, chosen.get(holders[0].module), activations, options)
                if transforms := self.transforms.get(entry.name):
                    transformed += [(holder.path, transforms) for holder in holders]
            except _native.Error as error:
                raise (
                    error if entry.refusal else _native.Error(f"tensor '{entry.name}': {error}")
                ) from None
        # Only now, when their biases are there.
        for path, transforms in transformed:
            tensors = {name: entry.read(self.home) for name, entry in transforms.items()}
            transform_inputs(self.model, path, tensors)
        for module in self.model.modules():
            for name, buffer in module._buffers.items():
                module._buffers[name] = buffer if buffer is None else buffer.to(self.device)
        if splitter:
            splitter.finish()
        else:
            unstack_floats(self.model.modules())
        for note in self.notes:
            warnings.warn(note, stacklevel=3)
        mark_as_quantized(self.model)
        return self.model
