# REQUIRES: torch
# RUN: %torch_python %s
"""A decoder takes over its model's weights, and the model gets them back whole as it needs them."""

import copy
import gc
import weakref

import qnt.torch
import torch
from qnt.torch import QuantizedWeight
from qnt.torch._deferred import get_stored
from tiny_models import DEVICE, draw_ids, make

SCHEMES = [
    *("int4", "bitnet", "nvfp4", "fp8", "mxfp6"),
    "value = e4m3, level = block<[32, 32]>, scale = f32, store = native",
    "value = u4, level = block<[32]>, scale = f16, store = packed_u32, mode = zero_point",
    "value = q2s, level = block<[32]>, scale = f16, store = packed_base3",
]
ids = draw_ids(1, 4)
for scheme in SCHEMES:
    print(scheme, flush=True)
    model = qnt.torch.quantize_(
        make("llama", num_hidden_layers=1).to(DEVICE, torch.float16), scheme
    )
    twin = copy.deepcopy(model)
    weights = [weight for weight in model.parameters() if isinstance(weight, QuantizedWeight)]
    codes = [weakref.ref(get_stored(weight.held).parts[0]) for weight in weights]
    decoder = qnt.torch.compile_decoder(model, 8)
    logits = decoder(ids)
    assert len(codes) == 8 and all(array() is None for array in codes)
    assert qnt.torch.compile_decoder(model, 8)(ids).equal(logits)
    del decoder
    gc.collect()
    for ours, theirs in zip(model.state_dict().values(), twin.state_dict().values(), strict=True):
        assert ours.equal(theirs)
    assert model(ids).logits.equal(twin(ids).logits)
