"""The quantizer through which `save_pretrained` and `from_pretrained` keep quantized weights."""

from __future__ import annotations

from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from .. import _native
from ._experts import StackedExperts
from ._layers import find_holders, install
from ._state import decode, is_encoded
from ._transformed import TransformedLinear
from ._weight import QuantizedWeight


@register_quantization_config("qnt")
class QntConfig(QuantizationConfigMixin):
    """Each saved weight names its own scheme."""

    def __init__(
        self,
        quant_method: str = "qnt",
        transforms_inputs: bool = False,
        stacks_experts: bool = False,
    ) -> None:
        self.quant_method = quant_method
        if transforms_inputs:
            self.transforms_inputs = True
        if stacks_experts:
            self.stacks_experts = True


@register_quantizer("qnt")
class QntQuantizer(HfQuantizer):
    # transformers then refuses to load a float model with it. `quantize_` does that job.
    requires_calibration = True
    is_trainable = True
    is_compileable = True

    def is_serializable(self, *arguments: Any, **options: Any) -> bool:
        return True

    def get_state_dict_and_metadata(self, model: Any, **options: Any) -> tuple[Any, Any]:
        # Converting to the layout of the model's first checkpoint would cut through the bytes.
        model._weight_conversions = []
        state = model.state_dict()
        first: dict[int, torch.Tensor] = {}
        # transformers saves tied weights once if they are one tensor.
        for name, parameter in model.named_parameters(remove_duplicate=False):
            if isinstance(parameter, QuantizedWeight) and name in state:
                state[name] = first.setdefault(id(parameter), state[name])
        return state, {}

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        if getattr(self.quantization_config, "transforms_inputs", False):
            raise _native.Error(
                "its layers reorder or rescale their inputs; use qnt.torch.from_pretrained"
            )
        if getattr(self.quantization_config, "stacks_experts", False):
            raise _native.Error("its experts are quantized; use qnt.torch.from_pretrained")
        self.matrices = {
            name: (parameter.shape, parameter.dtype)
            for name, parameter in model.named_parameters(remove_duplicate=False)
            if parameter.ndim == 2
        }

    def param_needs_quantization(self, model: Any, param_name: str, **options: Any) -> bool:
        """Lets a matrix arrive in another shape. The shapes are checked below."""
        return param_name in self.matrices

    def _process_model_after_weight_loading(self, model: Any, **options: Any) -> Any:
        for holders in find_holders(model).values():
            path, module, attribute = holders[0]
            name = f"{path}.{attribute}".lstrip(".")
            if name not in self.matrices:
                continue
            (shape, dtype), weight = self.matrices[name], getattr(module, attribute)
            if is_encoded(weight):
                install(weight := decode(weight, dtype, name), holders)
            if weight.shape != shape:
                raise _native.Error(
                    f"expected '{name}' of shape {tuple(shape)}, "
                    f"but the checkpoint has {tuple(weight.shape)}"
                )
        return model


def is_ours_to_save(model: PreTrainedModel) -> bool:
    """Another library may have quantized it. BitNet's layers have become ours, though."""
    quantizer = getattr(model, "hf_quantizer", None)
    return quantizer is None or quantizer.quantization_config.quant_method == "bitnet"


def mark_as_quantized(model: torch.nn.Module) -> None:
    """Has each model of transformers within `model` save its quantized weights as ours."""
    for module in model.modules():
        if (
            isinstance(module, PreTrainedModel)
            and is_ours_to_save(module)
            and any(isinstance(weight, QuantizedWeight) for weight in module.parameters())
        ):
            stacks = any(isinstance(inner, StackedExperts) for inner in module.modules())
            transforms = any(isinstance(inner, TransformedLinear) for inner in module.modules())
            module.config.quantization_config = QntConfig(
                transforms_inputs=transforms, stacks_experts=stacks
            )
            module.hf_quantizer = QntQuantizer(module.config.quantization_config)
