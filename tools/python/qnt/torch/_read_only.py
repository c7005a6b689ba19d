"""PyTorch's missing counterpart of NumPy's read-only flag."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from .. import _native

OPERATORS = "add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift"
ASSIGNMENTS = {"__set__", "__setitem__", *(f"__i{name}__" for name in OPERATORS.split("|"))}
# These end in an underscore, but change no element.
HARMLESS = {"requires_grad_", "detach_", "share_memory_"}


def find_written(function: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The tensors that a call of PyTorch's writes, by its conventions for names."""
    name = getattr(function, "__name__", "").partition(".")[0]
    is_in_place = name.endswith("_") and not name.endswith("__") and name not in HARMLESS
    if is_in_place or name in ASSIGNMENTS or kwargs.get("inplace"):
        return list(tree_leaves(args[0] if args else kwargs.get("tensor")))
    return list(tree_leaves(kwargs.get("out")))


class ReadOnly(torch.Tensor):
    """A copy of what a quantized tensor holds. A change would be lost, so it is refused."""

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(isinstance(tensor, cls) for tensor in find_written(function, args, kwargs)):
            raise _native.Error(
                "this is a read-only copy of a quantized tensor's data; change a clone of it, "
                "and make a new quantized tensor or call load_state_dict"
            )
        if not all(issubclass(cls, kind) for kind in types):
            return NotImplemented
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs)
            if args and isinstance(args[0], cls):
                for view in tree_leaves(result):
                    if type(view) is torch.Tensor and torch._C._is_alias_of(view, args[0]):
                        freeze(view)
                    elif isinstance(view, np.ndarray):
                        view.flags.writeable = False
        return result

    def _thaw(self) -> torch.Tensor:
        with torch._C.DisableTorchFunctionSubclass():
            return self.detach()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._thaw().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self._thaw().clone()


def freeze(tensor: Any) -> Any:
    """In place, so that it reaches all who hold the tensor."""
    if type(tensor) is torch.Tensor:
        tensor.__class__ = ReadOnly
    return tensor
