"""Compiling MLIR, caching the code, and calling it."""

from __future__ import annotations

import os
import sys
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from . import _native
from ._arrays import DTYPES, NUMPY, NumPy, can_pass, element_of, home_of, home_on
from ._cache import find_cache_file, trim_cache
from ._tensor import QuantizedTensor
from ._tools import check_parses


@dataclass(slots=True)
class Slot:
    """An argument or a result."""

    shape: tuple[int | None, ...]
    element: str
    scheme: str | None
    # The element type and the rank of each array.
    parts: list[tuple[str, int]]
    is_scalar: bool
    is_weight: bool
    # The argument that a result lives in.
    donor: int | None
    # Of a weight. It may be empty.
    name: str


@dataclass(frozen=True, slots=True)
class Source:
    """What to compile, for any device."""

    text: str
    entry: str = ""
    cpu: str = "native"
    allow_loss: bool = False
    # Text that the package didn't write may be malformed.
    is_users: bool = False
    libraries: tuple[str, ...] = ()


class Kernel:
    """One function's code for one target."""

    def __init__(self, source: Source, chip: str) -> None:
        text, entry, allow_loss = source.text, source.entry, source.allow_loss
        cache = find_cache_file(text, entry, _native.describe_cpu(source.cpu), chip, allow_loss)
        is_new = not os.path.exists(cache)
        if is_new and source.is_users:
            check_parses(text)
        libraries = list(source.libraries)
        self.native = _native.Function(text, entry, source.cpu, chip, allow_loss, cache, libraries)
        if is_new and cache:
            trim_cache(os.path.dirname(cache))
        if self.native.warnings:
            warnings.warn(self.native.warnings, stacklevel=4)
        self.arguments = [Slot(*slot) for slot in self.native.describe(False)]
        self.results = [Slot(*slot) for slot in self.native.describe(True)]
        self.weights = [slot for slot in self.arguments if slot.is_weight]
        self.others = [slot for slot in self.arguments if not slot.is_weight]
        self.are_weights = [slot.is_weight for slot in self.arguments]
        self.are_others = [not slot.is_weight for slot in self.arguments]
        made = [(i, s) for i, s in enumerate(self.results) if s.donor is None]
        self.wrapped = [(i, s) for i, s in made if s.scheme or s.is_scalar]
        # The result that lives in each donated argument, by its place among the `others`.
        self.donated = {
            sum(self.are_others[: slot.donor]): index
            for index, slot in enumerate(self.results)
            if slot.donor is not None
        }
        self.makers: dict[NumPy, list[Any]] = {}

    def prepack(self, home: NumPy, values: Sequence[Any]) -> _native.Weights:
        if not self.weights:
            raise _native.Error("the function has no argument with {qnt.weight}")
        arguments, weights = export(home, self.weights, values), _native.Weights()
        for step, taken in enumerate(self.native.describe_steps()):
            home.launch(self.native.prepack, weights, step, list(compress(arguments, taken)))
        return weights

    def call(self, home: NumPy, values: Sequence[Any], weights: _native.Weights | None) -> Any:
        if not self.donated:
            return self.run(home, export(home, self.others, values), weights)
        arguments = export(home, self.others, values)
        for place in self.donated:
            prepare_to_update(values[place], place, self.others[place].element)
        return self.run_in_place(home, values, arguments, weights)

    def run_in_place(
        self,
        home: NumPy,
        values: Sequence[Any],
        arguments: list[Any],
        weights: _native.Weights | None,
    ) -> Any:
        results = self.run(home, arguments, weights)
        results = [results] if len(self.results) == 1 else list(results)
        for place, index in self.donated.items():
            results[index] = values[place]
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, home: NumPy, arguments: list[Any], weights: _native.Weights | None) -> Any:
        """Takes what `export` gives."""
        makers = self.makers.get(home)
        if makers is None:
            makers = self.makers[home] = [
                (NUMPY if slot.is_scalar else home).get_maker(*part)
                for slot in self.results
                if slot.donor is None
                for part in slot.parts
            ]
        results = home.launch(self.native.call, arguments, weights, makers)
        for index, slot in self.wrapped:
            if slot.scheme:
                storage, shape = results[index]
                results[index] = QuantizedTensor._trust(storage, shape, slot.scheme)
            else:
                results[index] = results[index][()]
        return results[0] if len(results) == 1 else tuple(results)


# A kernel lasts as long as something uses it, since its constants may be large.
_kernels: weakref.WeakValueDictionary[tuple[Source, str], Kernel] = weakref.WeakValueDictionary()


def get_kernel(source: Source, chip: str) -> Kernel:
    key = (source, chip)
    return _kernels.get(key) or _kernels.setdefault(key, Kernel(*key))


def export(home: NumPy, slots: Sequence[Slot], values: Sequence[Any]) -> list[Any]:
    if len(values) != len(slots):
        raise TypeError(f"expected {len(slots)} arguments, but got {len(values)}")
    arguments: list[Any] = []
    for index, value in enumerate(values):
        slot = slots[index]
        if slot.scheme or isinstance(value, QuantizedTensor):
            if getattr(value, "scheme", None) != slot.scheme:
                wanted = f"a QuantizedTensor of {slot.scheme}" if slot.scheme else "an array"
                raise _native.Error(f"expected {wanted}, but got {value!r}")
            arguments.append((value.shape, *map(home.export, value.storage)))
            continue
        if slot.is_scalar or not hasattr(value, "shape"):
            given, value = value, np.asarray(value, DTYPES[slot.element])
            if slot.element[0] == "i" and not (
                value.item() == given if type(given) is int else np.array_equal(given, value)
            ):
                raise _native.Error(f"expected integers of {slot.element}, but got {given!r}")
        elif not can_pass(value.dtype, slot.element):
            found = element_of(value.dtype)
            raise _native.Error(f"expected elements of {slot.element}, but got {found}")
        elif slot.element == "i1" and "bool" not in str(value.dtype):
            value = value != 0
        arguments.append(home.export(value))
    return arguments


def prepare_to_update(value: Any, place: int, element: str) -> None:
    """Refuses what `export` would copy, since the update would then be lost."""
    for array in value.storage if isinstance(value, QuantizedTensor) else [value]:
        if not home_of(array).start_update(array) or (
            element == "i1" and "bool" not in str(array.dtype)
        ):
            raise _native.Error(
                f"argument {place} is donated, and so is written in place; expected a "
                "row-major array of NumPy or PyTorch that is writable and needs no gradient"
            )


def find_home(values: Sequence[Any]) -> NumPy:
    """That of the first tensor of PyTorch's."""
    for value in values:
        home = home_of(value._held.parts[0] if isinstance(value, QuantizedTensor) else value)
        if home is not NUMPY:
            return home
    return NUMPY


class Function:
    """Takes and returns arrays, scalars and quantized tensors, on the arguments' device."""

    def __init__(self, source: Source, chip: str) -> None:
        self._source = source
        self._kernels = {chip: get_kernel(source, chip)}

    def _get_kernel(self, home: NumPy) -> Kernel:
        if home.chip not in self._kernels:
            self._kernels[home.chip] = get_kernel(self._source, home.chip)
        return self._kernels[home.chip]

    def __call__(self, *arguments: Any) -> Any:
        """Weights are repacked in every call. `prepack` does that once."""
        home = find_home(arguments)
        kernel = self._get_kernel(home)
        if not kernel.weights:
            return kernel.call(home, arguments, None)
        if len(arguments) != len(kernel.arguments):
            raise TypeError(f"expected {len(kernel.arguments)} arguments, but got {len(arguments)}")
        weights = kernel.prepack(home, list(compress(arguments, kernel.are_weights)))
        results = kernel.call(home, list(compress(arguments, kernel.are_others)), weights)
        if home.chip:
            # The weights are about to be freed.
            home.launch(_native.check)
        return results

    def prepack(self, *weights: Any) -> Prepacked:
        """Takes the `{qnt.weight}` arguments, and gives a function of the others.

        They come in order, or in one dictionary by their names.
        """
        if len(weights) == 1 and isinstance(named := weights[0], Mapping):
            names = [slot.name for slot in next(iter(self._kernels.values())).weights]
            if missing := [name for name in names if name not in named]:
                raise _native.Error(f"the weights {missing} are missing")
            weights = tuple(named[name] for name in names)
        home = find_home(weights)
        kernel = self._get_kernel(home)
        if not kernel.weights:
            raise _native.Error("the function has no argument with {qnt.weight}")
        return Prepacked(kernel, home, kernel.prepack(home, weights))


class Prepacked:
    def __init__(self, kernel: Kernel, home: NumPy, weights: _native.Weights) -> None:
        self._kernel, self._home, self._weights = kernel, home, weights

    def __call__(self, *arguments: Any) -> Any:
        home = self._home if self._home.chip else find_home(arguments)
        return self._kernel.call(home, arguments, self._weights)

    def bind(self, *state: Any) -> Bound:
        """Takes the last arguments, and gives a function of those before them."""
        return Bound(self._kernel, self._home, self._weights, state)


class Bound:
    """Checks NumPy's arrays once. Other values may change their storage, so calls read them."""

    def __init__(
        self, kernel: Kernel, home: NumPy, weights: _native.Weights, state: Sequence[Any]
    ) -> None:
        if len(state) > len(kernel.others):
            raise TypeError(
                f"expected at most {len(kernel.others)} arguments, but got {len(state)}"
            )
        self._kernel, self._home, self._weights, self._state = kernel, home, weights, state
        self._count = len(kernel.others) - len(state)
        indices = list(compress(range(len(kernel.arguments)), kernel.are_others))
        self._arguments: list[Any] = [None] * len(indices)
        for place, value in enumerate(state, self._count):
            if home is NUMPY and type(value) is np.ndarray and NUMPY.start_update(value):
                (exported,) = export(home, [kernel.others[place]], [value])
                if np.may_share_memory(exported, value):
                    self._arguments[place] = kernel.native.bind(indices[place], exported)
        self._unbound = [place for place, bound in enumerate(self._arguments) if bound is None]

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) != self._count:
            raise TypeError(f"expected {self._count} arguments, but got {len(arguments)}")
        kernel, values, exported = self._kernel, (*arguments, *self._state), list(self._arguments)
        unbound = [values[place] for place in self._unbound]
        home = self._home if self._home.chip else find_home(unbound)
        slots = [kernel.others[place] for place in self._unbound]
        for place, argument in zip(self._unbound, export(home, slots, unbound), strict=True):
            exported[place] = argument
            if place in kernel.donated:
                prepare_to_update(values[place], place, kernel.others[place].element)
        return kernel.run_in_place(home, values, exported, self._weights)


def compile(
    text: str,
    entry: str = "",
    *,
    device: Any = "cpu",
    cpu: str = "native",
    allow_loss: bool = False,
    libraries: Sequence[str | os.PathLike[str]] = (),
) -> Function:
    """Compiles `entry`, or else @main or the only public function.

    It compiles for `device` now, and for any other when its tensors first arrive. `libraries`
    have the C functions for those that the text only declares.
    """
    chip = ""
    if str(device) != "cpu":
        chip = home_on(device).chip
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    paths = tuple(os.fspath(library) for library in libraries)
    return Function(Source(text, entry, cpu, allow_loss, is_users=True, libraries=paths), chip)


def set_threads(count: int) -> None:
    """For CPU kernels. The default, 0, is one for each core."""
    if count < 0:
        raise _native.Error(f"expected 0 or more threads, but got {count}")
    _native.set_threads(count)


def synchronize(device: Any = "cuda") -> None:
    """Waits for this thread's kernels on the current stream, and raises any error they met."""
    # Only PyTorch's arrays are on a GPU.
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return

    home = home_on(device)
    if home.chip:
        home.launch(_native.check)
