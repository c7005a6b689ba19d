"""The tensor subclass that takes the place of a layer's weight."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .. import _native
from .._arrays import home_of
from .._panels import restore
from .._products import multiply
from .._tensor import Held, QuantizedTensor, spell_scheme
from . import _ops
from ._deferred import Deferred, get_stored, is_deferred
from ._read_only import freeze

aten = torch.ops.aten
PART_NAMES = ("part0", "part1", "part2", "part3")


def refuse_change(how: str) -> _native.Error:
    return _native.Error(
        f"{how} can't change a quantized weight; change it before quantize_, name its layer in "
        "skip=, or give the layer another Parameter"
    )


class NamedOnUse:
    """An attribute that `_name_parts` sets. PyTorch's compiler refuses a `__getattr__`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, weight: QuantizedWeight | None, owner: type) -> Any:
        if weight is None:
            return self
        weight._name_parts()
        return vars(weight).get(self.name)


class QuantizedWeight(torch.Tensor):
    """A matrix of floats to PyTorch, which holds only codes and scales.

    Products with it and embeddings of it run kernels, and all other ops get it dequantized. It
    holds [out_features, in_features], and shows the transpose of that if `is_transposed`.
    """

    held: Held
    activations: str | None
    is_transposed: bool
    part_names: Any = NamedOnUse()
    description: Any = NamedOnUse()
    part0, part1, part2, part3 = (NamedOnUse() for _ in PART_NAMES)

    def __new__(
        cls, held: Held, dtype: torch.dtype, activations: str | None, is_transposed: bool
    ) -> Any:
        shape = held.shape[::-1] if is_transposed else held.shape
        device = held.device if isinstance(held, Deferred) else held.parts[0].device
        return torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)

    def __init__(
        self, held: Held, dtype: torch.dtype, activations: str | None, is_transposed: bool
    ) -> None:
        self.held, self.activations, self.is_transposed = held, activations, is_transposed
        if not is_deferred(held):
            self._name_parts()

    def _name_parts(self) -> None:
        """PyTorch's compiler finds a subclass's tensors by their attributes' names."""
        held = self.held
        self.part_names = PART_NAMES[: len(held.parts)]
        self.description = (held.shape, held.scheme, held.layout)
        for name, part in zip(self.part_names, held.parts, strict=True):
            setattr(self, name, part)

    @classmethod
    def of(
        cls,
        tensor: QuantizedTensor,
        dtype: torch.dtype,
        activations: str | None,
        is_transposed: bool = False,
        copies: bool = True,
    ) -> QuantizedWeight:
        """Unless it `copies` the tensor, nothing else may hold that."""
        activations = activations and spell_scheme(activations, False)
        held = Deferred(tensor._held, tensor.device, dtype, activations, copies)
        return cls(held, dtype, activations, is_transposed)

    @property
    def scheme(self) -> str:
        return self.held.scheme

    def to_quantized(self) -> QuantizedTensor:
        """Its [out_features, in_features] as a tensor of the package, with read-only storage."""
        parts = [freeze(part.detach()) for part in restore(self.held).parts]
        return QuantizedTensor(parts, self.held.shape, self.held.scheme)

    def get_parts(self) -> list[torch.Tensor]:
        return [getattr(self, name) for name in self.part_names]

    def dequantize(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        floats = _ops.dequantize(self.get_parts(), *self.description, dtype or self.dtype, None)
        return floats.T.contiguous() if self.is_transposed else floats

    def project(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """`F.linear` with the matrix that it holds."""
        if torch._C._is_any_autocast_enabled():
            x, bias = _ops.autocast(x), None if bias is None else _ops.autocast(bias)
        if _ops.can_call_directly(x):
            y = multiply(x, self.held, True, self.activations)
        else:
            shape, scheme, layout = self.description
            y = _ops.linear(x, self.get_parts(), shape, scheme, self.activations, layout, True)
        return y if bias is None else y + bias

    def __repr__(self) -> str:
        scheme = spell_scheme(self.scheme, True)
        return f"QuantizedWeight(shape={tuple(self.shape)}, dtype={self.dtype}, scheme={scheme!r})"

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        context = (self.description, self.dtype, self.activations, self.is_transposed)
        return list(self.part_names), context

    @staticmethod
    def __tensor_unflatten__(
        parts: dict[str, torch.Tensor], context: Any, shape: Any, strides: Any
    ) -> QuantizedWeight:
        description, *rest = context
        held = Held(tuple(parts[name] for name in PART_NAMES[: len(parts)]), *description)
        return QuantizedWeight(held, *rest)

    def _stable_hash_for_caching(self) -> str:
        """What PyTorch's cache of compiled graphs tells weights apart by."""
        return repr((self.__tensor_flatten__(), self.device, self.requires_grad))

    def share_memory_(self) -> QuantizedWeight:
        """Another process gets a copy. PyTorch would move memory that a wrapper doesn't have."""
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Panels are for one build and machine, so copies are made from the storage."""
        stored, floats = get_stored(self.held), home_of(self).bytes
        # PyTorch can't unpickle all of its floats of 8 bits.
        parts = [part.view(torch.uint8) if part.dtype in floats else part for part in stored.parts]
        tensor = QuantizedTensor(parts, stored.shape, stored.scheme)
        is_parameter = isinstance(self, torch.nn.Parameter)
        return rebuild, (tensor, self.dtype, self.activations, self.is_transposed, is_parameter)

    def __deepcopy__(self, memo: Any) -> Any:
        function, arguments = self.__reduce_ex__(None)
        return function(*arguments)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Sees products whole, before PyTorch splits them or autocast copies the weight."""
        kwargs = kwargs or {}
        if function in PRODUCTS and (y := PRODUCTS[function](*args, **kwargs)) is not None:
            return y
        if function in NEED_MEMORY:
            return function(freeze(args[0].dequantize()), *args[1:], **kwargs)
        if function == SET_DATA and isinstance(args[0], cls):
            if not isinstance(args[1], cls):
                raise refuse_change("assigning floats to .data")
            args[1]._name_parts()
            args[0].__dict__ |= vars(args[1])
        if function is torch.Tensor.__setitem__ and isinstance(args[0], cls):
            raise refuse_change("assigning to elements")
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op in OPS and (result := OPS[op](*args, **kwargs)) is not None:
            return result
        # In inference mode, ops such as `to` and `numpy_T` arrive before they are decomposed.
        if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        given = dict(zip((formal.name for formal in op._schema.arguments), args, strict=False))
        for formal in op._schema.arguments:
            if formal.alias_info and formal.alias_info.is_write:
                written = tree_leaves((given | kwargs).get(formal.name))
                if any(isinstance(tensor, cls) for tensor in written):
                    raise refuse_change(str(op))
        if op.is_view and isinstance(args[0], cls):
            with mode_for_views(args[0]):
                views = op(args[0].dequantize(), *args[1:], **kwargs)
            # Writing through one would reach only the dequantized copy.
            return tree_map(freeze, views)
        args, kwargs = tree_map_only(cls, cls.dequantize, (args, kwargs))
        return op(*args, **kwargs)


def mode_for_views(base: torch.Tensor) -> Any:
    """A view shares its base's version counter, which tensors of inference mode don't have."""
    if base.is_inference() == torch.is_inference_mode_enabled():
        return contextlib.nullcontext()
    return torch.inference_mode(base.is_inference())


def rebuild(
    tensor: QuantizedTensor,
    dtype: torch.dtype,
    activations: str | None,
    is_transposed: bool,
    is_parameter: bool,
) -> torch.Tensor:
    weight = QuantizedWeight.of(tensor, dtype, activations, is_transposed)
    return torch.nn.Parameter(weight, requires_grad=False) if is_parameter else weight


# Each of the following has the parameters of a function of PyTorch's. It gives None for a call
# that it has nothing better for than dequantizing.


def is_weight(tensor: Any, is_transposed: bool) -> bool:
    return isinstance(tensor, QuantizedWeight) and tensor.is_transposed == is_transposed


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    if is_weight(weight, False) and not isinstance(input, QuantizedWeight):
        return weight.project(input, bias)
    return None


def matmul(input: Any, other: Any = None, **options: Any) -> Any:
    if is_weight(other, True) and not isinstance(input, QuantizedWeight) and not options:
        return other.project(input, None)
    return None


def addmm(input: Any, mat1: Any = None, mat2: Any = None, *rest: Any, **options: Any) -> Any:
    if is_weight(mat2, True) and not isinstance(mat1, QuantizedWeight) and not (rest or options):
        return mat2.project(mat1, input)
    return None


def embedding(weight: Any, indices: Any, *options: Any, **more: Any) -> Any:
    """The options only concern the weight's gradient."""
    if is_weight(weight, False) and indices.dtype in (torch.int32, torch.int64):
        return _ops.dequantize(weight.get_parts(), *weight.description, weight.dtype, indices)
    return None


def alias(weight: QuantizedWeight, flips: bool = False) -> Any:
    with mode_for_views(weight):
        is_transposed = weight.is_transposed != flips
        return QuantizedWeight(weight.held, weight.dtype, weight.activations, is_transposed)


def convert(weight: QuantizedWeight, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    dtype, device = dtype or weight.dtype, device or weight.device
    if dtype not in (*_ops.KERNEL_DTYPES, torch.float64) or device.type not in ("cpu", "cuda"):
        return None
    # A traced weight has no memory to repack.
    if not is_deferred(weight.held) and type(weight.held.parts[0]) is not torch.Tensor:
        parts = tuple(part.to(device, copy=True) for part in weight.get_parts())
        held = Held(parts, *weight.description)
    else:
        held = Deferred(weight.held, device, dtype, weight.activations)
    return QuantizedWeight(held, dtype, weight.activations, weight.is_transposed)


def copy_(target: Any, source: Any, non_blocking: bool = False) -> Any:
    """In place, so that aliases and captured CUDA graphs see the new weights."""
    if not (isinstance(target, QuantizedWeight) and is_weight(source, target.is_transposed)):
        return None
    held = source.held
    if source.description != target.description:
        held = Deferred(held, target.device, target.dtype, target.activations)
    if (held.shape, held.scheme, held.layout) != target.description:
        raise refuse_change(f"a copy of {source}, which is stored otherwise,")
    for old, new in zip(target.held.parts, held.parts, strict=True):
        old.copy_(new)
    return target


SET_DATA = torch.Tensor.data.__set__
NEED_MEMORY = {torch.Tensor.numpy, torch.Tensor.tolist, torch.Tensor.__array__}
PRODUCTS: dict[Any, Callable[..., Any]] = {
    torch.nn.functional.linear: linear,
    torch.matmul: matmul,
    torch.Tensor.matmul: matmul,
    torch.Tensor.__matmul__: matmul,
    torch.addmm: addmm,
}
OPS: dict[Any, Callable[..., Any]] = {
    aten.linear.default: linear,
    aten.mm.default: matmul,
    aten.addmm.default: addmm,
    aten.embedding.default: embedding,
    aten.detach.default: alias,
    aten.alias.default: alias,
    aten.t.default: lambda weight: alias(weight, True),
    aten.transpose.int: lambda weight, a, b: alias(weight, a % 2 != b % 2),
    aten.permute.default: lambda weight, axes: alias(weight, axes[0] % 2 == 1),
    aten._to_copy.default: convert,
    aten.copy_.default: copy_,
}
