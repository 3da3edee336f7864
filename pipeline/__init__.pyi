from .cli.graphs import candidates as candidates
from .cli.jax_functions import apply as apply
from .cli.jax_functions import autotune as autotune
from .cli.python import cv as cv
from .cli.python import run as run
from .cli.python import torch_dataset as torch_dataset
from .data.inputs import read_graph as read_graph
from .report.frames import list_graphs as list_graphs
from .report.frames import read_run as read_run
from .report.frames import read_sweep as read_sweep
from .report.frames import to_networkx as to_networkx
from .support.errors import InputError as InputError
from .tools.loaded_bundle import load as load

__version__: str
DEFAULT_MEMORY_MB: int
