# REQUIRES: torch
# RUN: %torch_python %s
"""A layer with a quantized weight behaves as it would with the same values in floats."""

import copy
import io
import pickle
import zlib

import qnt.torch
import safetensors.torch
import torch
from expect import raises, warns
from qnt.torch import QuantizedLinear, QuantizedWeight, quantize_
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close

torch.manual_seed(0)


def mlp():
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 40))


def tied():
    model = nn.Sequential(nn.Embedding(40, 64), nn.Linear(64, 40))
    model[1].weight = model[0].weight
    return model


def with_twin(model, scheme="int4"):
    """The quantized model, and one of floats with its values."""
    twin = copy.deepcopy(model)
    quantize_(model, scheme)
    assert any(isinstance(weight, QuantizedWeight) for weight in model.parameters())
    with torch.no_grad():
        for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
            theirs.copy_(ours)
    return model, twin


def assert_alike(model, twin, *inputs, tolerance=1e-4):
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(model(*inputs), twin(*inputs), rtol=tolerance, atol=tolerance)


def case_hooks_and_subclasses(x):
    class Gated(nn.Linear):
        def forward(self, x):
            return (x @ self.weight.T).tanh() * self.weight.norm(dim=1) + self.weight[:, 0]

    model = nn.Sequential(nn.Linear(64, 32), Gated(32, 40))
    model[0].register_forward_pre_hook(lambda layer, inputs: (2 * inputs[0],))
    model[0].register_forward_hook(lambda layer, inputs, y: y - layer.weight.mean())
    model, twin = with_twin(model)
    assert [type(layer) for layer in model] == [QuantizedLinear, Gated]
    assert isinstance(model[1].weight, QuantizedWeight)
    assert_alike(model, twin, x)
    assert_alike(*with_twin(nn.TransformerEncoderLayer(64, 2, 32, batch_first=True).eval()), x)


def case_parametrizations(x):
    model = mlp()
    parametrizations.weight_norm(model[0])
    with warns("'0': its weight is computed"):
        model, twin = with_twin(model)
    for each in (model, twin):
        parametrize.register_parametrization(each[2], "weight", nn.Tanh())
    assert_alike(model, twin, x)


def case_autocast_and_dtypes(x):
    model, twin = with_twin(mlp())
    q = model[0].weight.to_quantized()
    with torch.autocast(x.device.type, torch.bfloat16):
        assert_alike(model, twin, x, tolerance=0.03)
        assert (x @ q.T).dtype == torch.bfloat16
    assert_alike(model.double(), twin.double(), x.double())
    assert_alike(model.bfloat16(), twin.bfloat16(), x.bfloat16(), tolerance=0.03)
    assert isinstance(model[0].weight, QuantizedWeight) and model[0].weight.dtype == torch.bfloat16


def case_gradients(x):
    w = torch.randn(64, 64)
    for q in (qnt.quantize(w, "int4"), qnt.quantize(w, "nvfp4")):
        for ours, theirs in ((q.T, q.dequantize().T), (q, q.dequantize())):
            leaf = x.clone().requires_grad_()
            losses = [(leaf + leaf @ rhs).square().sum() for rhs in (ours, theirs)]
            gradients = [torch.autograd.grad(loss, leaf)[0] for loss in losses]
            assert_close(*gradients, rtol=1e-4, atol=1e-2)


def case_tied_weights(x):
    ids = torch.tensor([[0, 39, 17], [16, 16, 3]])
    blocks = "#qnt.scheme<value = q4s, level = block<[3, 8]>, scale = f16, store = packed_u32<-2>>"
    for scheme in ("int4", "mxfp8", "bitnet", blocks):
        model, twin = with_twin(tied(), scheme)
        assert model[0].weight is model[1].weight
        assert_alike(model, twin, ids, tolerance=1e-3)
        assert model[0](ids[:0]).shape == (0, 3, 64)
    copied = copy.deepcopy(model).half()
    assert copied[0].weight is copied[1].weight
    if not x.is_cuda:
        with raises("index out of range", IndexError):
            quantize_(tied(), "int4")(torch.tensor([40]))
    with raises("'1': it is tied to '0', which is skipped"):
        quantize_(tied(), "int4", skip="0")


def case_changes_count_or_are_refused(x):
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            model, other = quantize_(mlp(), "int4"), quantize_(mlp(), "int4")
            weight, before = model[0].weight, model(x)
            for change in (
                lambda w: w.mul_(2),
                lambda w: w.data.zero_(),
                lambda w: w[0].zero_(),
                lambda w: w.view(-1).data.__setitem__(0, 1),
                lambda w: w.__setitem__(0, 1),
                lambda w: w.T.copy_(torch.ones(64, 32)),
                lambda w: setattr(w, "data", torch.ones(32, 64)),
                lambda w: w.to_quantized().scales.mul_(2),
                nn.init.normal_,
            ):
                with raises("quantized"):
                    change(weight)
            with raises("read-only"):
                model.state_dict()["0.weight"].data.zero_()
            assert torch.equal(model(x), before)
            for target, source in zip(model.parameters(), other.parameters(), strict=True):
                target.data.copy_(source)
            assert torch.equal(model(x), other(x))

            q = qnt.quantize(torch.randn(32, 64), "bitnet")
            scales = q.scales
            x @ q.T
            with raises("read-only"):
                scales *= 2


def case_held_once(x):
    model = quantize_(mlp().bfloat16(), "int4", activations="int8")
    held = model[0].weight.held
    for dtype in (torch.bfloat16, torch.float32):
        model(x.to(dtype))
    assert model[0].weight.held is held and not list(model.buffers())
    assert sum(part.nbytes for part in held.parts) == 32 * 64 * 4.5 / 8


def case_refusals(x):
    with raises("nothing in the model"):
        quantize_(nn.ReLU(), "int8")
    model = mlp()
    with raises("skip='haed' matches"):
        quantize_(model, "int8", skip="haed")
    model[2].weight.data[0, 0] = 2**30
    with raises("tensor '2.weight': 79 of 80 nonzero blocks"):
        quantize_(model, "nvfp4")
    assert [type(layer) for layer in model[::2]] == [nn.Linear] * 2
    assert type(model[0].weight) is nn.Parameter
    with warns("tensor '2.weight': 79 of 80"):
        quantize_(model, "nvfp4", allow_loss=True)
    with warns("'0': it would grow"):
        model = quantize_(nn.Sequential(nn.Linear(1, 8), nn.Linear(8, 8)), "int8")
    assert [type(layer) for layer in model] == [nn.Linear, QuantizedLinear]


def case_saving(x):
    model = quantize_(mlp(), "nvfp4")
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    for state in (
        torch.load(io.BytesIO(file.getvalue())),
        safetensors.torch.load(safetensors.torch.save(model.state_dict())),
    ):
        other = quantize_(mlp(), "nvfp4")
        other.load_state_dict(state)
        assert torch.equal(other(x), model(x))
    with raises("size mismatch", RuntimeError):
        mlp().load_state_dict(state, strict=False)
    with raises("is damaged"):
        other.load_state_dict(state | {"0.weight": state["0.weight"][:16]})
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(x), model(x))
        other.load_state_dict(quantize_(mlp(), "nvfp4").state_dict())
        assert not torch.equal(other(x), model(x))


def case_files_of_version_1(x):
    """It saved the storage's bits as buffers, and left a tied embedding in floats."""
    source = tied()
    q = qnt.quantize(source[1].weight, "int4")
    buffers = {
        "weight_codes": q.codes,
        "weight_scales": q.scales.view(torch.int16),
        "weight_scheme": torch.tensor(zlib.crc32(q.scheme.encode())),
    }
    state = {"0.weight": source[0].weight.data, "1.bias": source[1].bias.data}
    state |= {f"1.{name}": buffer for name, buffer in buffers.items()}
    model, ids = quantize_(tied(), "int4"), torch.tensor([3, 9])
    with warns("'0.weight' was saved as floats"):
        model.load_state_dict(state)
    expected = source[0](ids) @ q.dequantize().T + source[1].bias
    assert_close(model(ids), expected, rtol=1e-4, atol=1e-4)
    with raises("saved with another scheme"), warns("floats"):
        quantize_(tied(), "iq4_nl").load_state_dict(state)

    pickled = vars(nn.Module()) | {"_buffers": buffers, "_parameters": {"bias": source[1].bias}}
    pickled |= {"in_features": 64, "out_features": 40, "scheme": q.scheme, "activations": None}
    layer = object.__new__(QuantizedLinear)
    layer.__setstate__(pickled)
    assert_close(layer(source[0](ids)), expected, rtol=1e-4, atol=1e-4)


for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
    torch.set_default_device(device if device == "cuda" else None)
    for name, case in list(globals().items()):
        if name.startswith("case_"):
            print(device, name, flush=True)
            case(torch.randn(2, 3, 64))
