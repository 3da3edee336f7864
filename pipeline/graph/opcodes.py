"""XLA opcodes, numbered as in the published files."""

import numpy as np

from pipeline.support.arrays import Bools

NAMES = [
    "unknown", "abs", "add", "add-dependency", "after-all", "all-reduce", "all-to-all", "atan2",
    "batch-norm-grad", "batch-norm-inference", "batch-norm-training", "bitcast", "bitcast-convert",
    "broadcast", "call", "ceil", "cholesky", "clamp", "collective-permute", "count-leading-zeros",
    "compare", "complex", "concatenate", "conditional", "constant", "convert", "convolution",
    "copy", "copy-done", "copy-start", "cosine", "custom-call", "divide", "domain", "dot",
    "dynamic-slice", "dynamic-update-slice", "exponential", "exponential-minus-one", "fft", "floor",
    "fusion", "gather", "get-dimension-size", "set-dimension-size", "get-tuple-element", "imag",
    "infeed", "iota", "is-finite", "log", "log-plus-one", "and", "not", "or", "xor", "map",
    "maximum", "minimum", "multiply", "negate", "outfeed", "pad", "parameter", "partition-id",
    "popcnt", "power", "real", "recv", "recv-done", "reduce", "reduce-precision", "reduce-window",
    "remainder", "replica-id", "reshape", "reverse", "rng", "rng-get-and-update-state",
    "rng-bit-generator", "round-nearest-afz", "rsqrt", "scatter", "select", "select-and-scatter",
    "send", "send-done", "shift-left", "shift-right-arithmetic", "shift-right-logical", "sign",
    "sine", "slice", "sort", "sqrt", "subtract", "tanh", "trace", "transpose", "triangular-solve",
    "tuple", "tuple-select", "while", "cbrt", "all-gather", "collective-permute-start",
    "collective-permute-done", "logistic", "dynamic-reshape", "all-reduce-start", "all-reduce-done",
    "reduce-scatter", "all-gather-start", "all-gather-done", "opt-barrier", "async-start",
    "async-update", "async-done", "round-nearest-even", "stochastic-convert", "tan",
]  # fmt: skip
ID = {name: number for number, name in enumerate(NAMES)}

CONVOLUTION = ID["convolution"]
DOT = ID["dot"]
RESHAPE = ID["reshape"]


def lookup_table(*names: str) -> Bools:
    """Return an array, indexed by opcode, that is true for the named operations."""
    table = np.zeros(len(NAMES), bool)
    table[[ID[name] for name in names]] = True
    return table


IS_PRODUCT = lookup_table("convolution", "dot")
IS_CONFIGURABLE = lookup_table("convolution", "dot", "reshape")

# XLA gives these the layout of their operands, so a layout choice travels through them.
PRESERVES_LAYOUT = lookup_table(
    "abs", "add", "all-reduce", "and", "atan2", "cbrt", "ceil", "clamp", "compare", "concatenate",
    "convert", "cosine", "divide", "exponential", "exponential-minus-one", "floor", "is-finite",
    "log", "log-plus-one", "logistic", "maximum", "minimum", "multiply", "negate", "not", "or",
    "pad", "power", "reduce-precision", "reduce-window", "remainder", "reverse",
    "round-nearest-afz", "round-nearest-even", "rsqrt", "select", "select-and-scatter", "sign",
    "sine", "slice", "sqrt", "subtract", "tan", "tanh", "xor",
)  # fmt: skip
