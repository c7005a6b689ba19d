# REQUIRES: numpy
# RUN: %python %s %root/tools/scripts
"""A decoder's workspace grows linearly with the prompt, whatever the cache's capacity."""

import sys

import numpy as np
from native import Native
from programs import Text

sys.path.append(sys.argv.pop(1))
from decoder_ir import Decoder, Model

MODEL = Model(hidden=128, heads=4, groups=2, ffn=192, layers=2, vocabulary=100)
native = Native(Text(Decoder(MODEL, 1 << 16).text, [], 0))


def measure(tokens):
    size = np.zeros((), np.int64)
    native.call("q_main_workspace", [tokens, size.ctypes.data])
    return int(size)


short, long = measure(1 << 12), measure(1 << 16)
assert 0 < long <= 16 * short, (short, long)
# One head's scores alone would take 256 KiB for each token.
assert long >> 16 < 16 << 10, long
