"""Where things are among the 140 published node feature columns."""

WIDTH = 140
MAX_RANK = 6

ELEMENT_TYPE = slice(2, 21)
IS_TUPLE = 18
SHAPE = slice(21, 27)
ELEMENTS = 28
DIMENSIONS = slice(31, 37)
WINDOW_SIZE = slice(37, 43)
WINDOW_LISTS = (37, 45, 53, 61, 69, 77, 85)  # first column of each list of six
WINDOW_REVERSED = 91  # this count and the next add up to the window's rank
WINDOW_NOT_REVERSED = 92
INPUT_BATCH = 93
INPUT_FEATURE = 94
INPUT_SPATIAL = slice(95, 99)
KERNEL_INPUT = 99
KERNEL_OUTPUT = 100
KERNEL_SPATIAL = slice(101, 105)
OUTPUT_BATCH = 105
OUTPUT_FEATURE = 106
FEATURE_GROUPS = 107
BATCH_GROUPS = 108
SLICE_LISTS = (109, 113, 117)  # first column of each list of two
DYNAMIC_SLICE_LISTS = (121,)
PAD_LISTS = (125, 129)
LAYOUT = slice(134, 140)

# In the order of ELEMENT_TYPE: invalid, pred, s8-s64, u8-u64, f16-f64, bf16, c64, c128, the rest.
ELEMENT_BYTES = (0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2, 8, 16, 0, 0, 0)
