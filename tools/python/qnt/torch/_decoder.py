"""A causal language model as one compiled function, with its cache."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import _native
from .._arrays import home_on
from .._functions import Source, get_kernel
from .._tools import run_tool
from ._prepacking import prepack
from ._ranks import World
from ._sampling import Sampler
from ._steps import CpuSteps, CudaSteps

DEFAULT_CONTEXT = 4096
# Longer prompts are taken in pieces, which bounds the workspace.
MOST_TOKENS = 1024


def split_rows(ids: Any, attention_mask: Any) -> list[Any]:
    """Each sequence's own tokens, on the host."""
    rows = [torch.as_tensor(row).cpu() for row in ids]
    if attention_mask is not None:
        masks = [torch.as_tensor(mask).cpu() for mask in attention_mask]
        if [mask.shape for mask in masks] != [row.shape for row in rows]:
            raise _native.Error("expected an attention_mask of the shape of the ids")
        rows = [row[mask != 0] for row, mask in zip(rows, masks, strict=True)]
    if any(row.ndim != 1 for row in rows):
        raise _native.Error("expected ids of shape [batch, tokens], or a list for each sequence")
    if any(not len(row) for row in rows):
        raise _native.Error("expected at least one token for each sequence")
    if any(row.is_floating_point() or row.dtype == torch.bool for row in rows):
        raise _native.Error("expected ids that are integers")
    return [row.long().numpy() for row in rows]


class Decoder:
    """Appends tokens to each of `batch` sequences. One thread at a time may use it."""

    def __init__(self, source: Source, steps: CpuSteps, context: int, model: Any) -> None:
        self._source, self._steps = source, steps
        self.context, self.device = context, steps.device
        self.batch: int = steps.shape[0]
        self._world: World | None = getattr(model, "qnt_world", None)
        table = model.get_input_embeddings()
        self._vocabulary: int = table.num_embeddings if self._world else table.weight.shape[0]
        self._lengths = [0] * self.batch
        ends = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
        self._ends: list[int] = [ends] if isinstance(ends, int) else list(ends or ())

    @property
    def text(self) -> str:
        """The MLIR that it was compiled from."""
        return self._source.text

    @property
    def lengths(self) -> tuple[int, ...]:
        """How many tokens each sequence has in the cache."""
        return tuple(self._lengths)

    def reset(self, keep: int | Iterable[int] = 0) -> None:
        """Empties the cache, but for so many first tokens of all sequences, or of each."""
        kept = [keep] * self.batch if isinstance(keep, int) else list(map(int, keep))
        if len(kept) != self.batch or not all(
            0 <= n <= m for n, m in zip(kept, self._lengths, strict=True)
        ):
            raise _native.Error(f"can't keep {keep} tokens of sequences that have {self._lengths}")
        self._lengths = kept

    def _check_room(self, counts: list[int]) -> None:
        if len(counts) != self.batch:
            raise _native.Error(
                f"expected {self.batch} sequences, as in batch=, but got {len(counts)}"
            )
        for index, (length, count) in enumerate(zip(self._lengths, counts, strict=True)):
            if length + count > self.context:
                raise _native.Error(
                    f"the context is full: sequence {index} has {length} of {self.context} tokens, "
                    f"and {count} more don't fit; call reset(), or compile with a larger context"
                )

    def _run(self, ids: Any, starts: list[int], lasts: list[int]) -> torch.Tensor:
        if self._world:
            # Reading a GPU's tokens would wait for it.
            seen = ids.shape if getattr(ids, "is_cuda", False) else ids.tolist()
            self._world.agree(repr((seen, starts, lasts)).encode())
        return self._steps.run(ids, starts, lasts)

    def _append(self, rows: list[Any]) -> torch.Tensor:
        """A step has one width for all, and pads shorter rows. That must fit the cache too."""
        self._check_room(list(map(len, rows)))
        for row in rows:
            if (wrong := row[(row < 0) | (row >= self._vocabulary)]).size:
                raise _native.Error(
                    f"expected ids from 0 to {self._vocabulary - 1}, but got {wrong[0]}"
                )
        starts = list(self._lengths)
        while True:
            longest = max(map(len, rows))
            width = min(longest, self.context - max(starts), MOST_TOKENS)
            # Each sequence keeps a token for the last step, which then has all the logits.
            counts = [min(len(row) - (width < longest), width) for row in rows]
            ids = np.zeros((self.batch, width), np.int64)
            for padded, row, count in zip(ids, rows, counts, strict=True):
                padded[:count] = row[:count]
            logits = self._run(ids, starts, [max(count - 1, 0) for count in counts])
            starts = [start + count for start, count in zip(starts, counts, strict=True)]
            if width == longest:
                self._lengths = starts
                return logits
            rows = [row[count:] for row, count in zip(rows, counts, strict=True)]

    def _append_token(self, tokens: torch.Tensor, counts: list[int]) -> torch.Tensor:
        """The tokens stay on their device. A sequence with a count of 0 doesn't keep its token."""
        logits = self._run(tokens, self._lengths, [0] * self.batch)
        self._lengths = [
            length + count for length, count in zip(self._lengths, counts, strict=True)
        ]
        return logits

    def __call__(self, ids: Any, attention_mask: Any = None) -> torch.Tensor:
        """Appends `ids`, and gives the logits after each sequence's last, as [batch, vocabulary].

        `ids` is [batch, tokens], with any padding marked by zeros in `attention_mask`, or else a
        list for each sequence. After an error the cache is as it was.
        """
        is_token = (
            isinstance(ids, torch.Tensor) and ids.shape[1:] == (1,) and ids.dtype == torch.int64
        )
        if not is_token or attention_mask is not None or ids.device != self.device:
            return self._append(split_rows(ids, attention_mask))
        self._check_room(counts := [1] * len(ids))
        return self._append_token(ids, counts)

    def synchronize(self) -> None:
        """Waits for a GPU's steps, and raises the error of any id that was out of range."""
        self._steps.check()

    def generate(
        self,
        ids: Any,
        count: int,
        *,
        attention_mask: Any = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        generator: torch.Generator | None = None,
        stop: Iterable[int] | None = None,
        on_tokens: Callable[[torch.Tensor], object] | None = None,
    ) -> torch.Tensor:
        """Appends `ids` and then up to `count` tokens that it chooses, and gives the latter.

        A sequence ends with a token of `stop`, by default the model's own, and then repeats it
        until all have ended. `on_tokens` gets each step's tokens, as [batch].
        """
        if self._world and temperature and generator is None:
            _, seed = self._world.find_range(int(torch.randint(1 << 32, ())))
            generator = torch.Generator(self.device).manual_seed(seed)
        sampler, rows = (
            Sampler(temperature, top_k, top_p, generator),
            split_rows(ids, attention_mask),
        )
        if count < 0:
            raise _native.Error(f"expected a count of 0 or more, but got {count}")
        self._check_room([len(row) + count for row in rows])
        logits, ends = self._append(rows), set(self._ends if stop is None else stop)
        made = [torch.empty((self.batch, 0), dtype=torch.int64, device=self.device)]
        goes_on = [1] * self.batch
        while len(made) <= count and any(goes_on):
            tokens = sampler.choose(logits)
            if not all(goes_on):
                tokens = torch.where(tokens.new_tensor(goes_on)[:, None] != 0, tokens, made[-1])
            made.append(tokens)
            # A GPU gets the tokens out first, and runs the step while the host looks at them.
            seen = tokens[:, 0].cpu() if ends or on_tokens else None
            logits = self._append_token(tokens, goes_on)
            if seen is not None:
                goes_on = [int(token not in ends) for token in seen.tolist()]
            if on_tokens:
                on_tokens(seen)
        self.synchronize()
        return torch.cat(made, 1)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes decoder.mlir, libdecoder.so, decoder.h and decoder.prepacked, for this machine."""
        if self._world:
            folder = Path(folder, f"rank{self._world.rank}")
        folder, home = Path(folder), self._steps.home
        target = ["--target=cuda", f"--chip={home.chip}"] if home.chip else []
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as name:
            stage = Path(name).absolute()
            (stage / "decoder.mlir").write_text(self.text, encoding="utf-8")
            outputs = ["-o", f"{stage}/libdecoder.so", f"--header={stage}/decoder.h"]
            run_tool(
                "quant-compile",
                f"{stage}/decoder.mlir",
                "--prepacked-only",
                "--emit=shared",
                *target,
                *outputs,
            )
            home.launch(self._steps.weights.save, f"{stage}/decoder.prepacked")
            for path in stage.iterdir():
                path.replace(folder / path.name)


def compile_decoder(
    model: Any, context: int | None = None, batch: int = 1, cache: str | None = None
) -> Decoder:
    """Compiles a causal language model of `transformers`, for the device that it is on.

    `context` is the most tokens of a sequence: by default the model's, up to 4,096. `cache` is f32,
    f16, bf16 or a scheme: by default f16, or bf16 for a model in that type.
    """
    if not hasattr(model, "get_output_embeddings") or model.config.is_encoder_decoder:
        raise _native.Error(
            f"expected a causal language model of transformers, but got {type(model).__name__}"
        )
    from ._step_export import ENTRY, export_step

    if context is None:
        longest = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        context = min(longest or DEFAULT_CONTEXT, DEFAULT_CONTEXT)
    if not 1 <= context < 1 << 31 or batch < 1:
        raise _native.Error(
            f"expected a context and a batch of 1 or more, but got {context} and {batch}"
        )
    home = home_on(model.device)
    text, weights = export_step(
        model, context, batch, cache or ("bf16" if model.dtype == torch.bfloat16 else "f16")
    )
    kernel = get_kernel(source := Source(text, ENTRY), home.chip)
    prepacked = prepack(kernel, weights.tensors, home.device)
    steps = (CudaSteps if home.chip else CpuSteps)(kernel, prepacked, home.device)
    return Decoder(source, steps, context, model)
