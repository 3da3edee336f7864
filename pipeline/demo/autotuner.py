"""The layout files of `demo --scale`: a made-up TPU, and the searches that measure configs on it.

Our prior knows only the first of its effects, so a model must learn the others from the runtimes.

1. Padding a site's output to 8 x 128 tiles wastes work.
2. Moving a tensor's minor axis is free at some sites and dear at others. That depends on the
   operation, on the one after it, and on the axis.
3. A tensor is copied if its consumer wants another layout than its producer made.
4. All waste costs more once the padded tensors outgrow the fast memory, so effects do not add up.
5. Each tied group of an architecture has a factor of its own, which only its relatives can teach.
   Most are tiny, so a search soon ends among configs that differ by little more than the noise.
6. Each group of a graph has a further factor. Nothing teaches that, nor the measuring noise.
"""

import zlib
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from pipeline.demo import costs
from pipeline.demo.programs import Program, Site
from pipeline.graph.collections import TEST_FILE, Collection, Source
from pipeline.graph.configs import LayoutConfigs
from pipeline.support.arrays import Floats, Ints

_PADDING_COST = 0.6
_CHANCE_OF_A_MOVE_COST = (0.6, 0.3, 0.3)  # by slot
_MOVE_COST = (0.5, 0.1, 0.1)  # by slot
_COPY_COST = 0.1
_SPILL_COST = 0.4
_COSTLY_SHARE = 0.35  # of the groups
_HARMLESS_FACTOR = 0.005  # of the others
_REPEATS = 40  # of the compiler's choice, in a labelled nlp:random file


class _Spreads(NamedTuple):
    """Standard deviations, in nats. They make a source as hard to rank as the dataset's."""

    architecture: float  # of its groups' factors
    graph: float  # of its groups' further factors
    noise: float


_SPREADS = {
    "xla": _Spreads(architecture=1.0, graph=0.8, noise=5e-3),
    "nlp": _Spreads(architecture=0.5, graph=0.05, noise=1e-3),
}

_GENERATION_SIZE = 200
_PARENT_COUNT = 50
_MUTATION_RATE = 0.1
_SHORTEST_SEARCH = 5000  # a file with fewer configs has a sample of these


def _keyed_rng(*key: object) -> np.random.Generator:
    """Return a generator that gives the same numbers for the same key, in every graph."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


@dataclass(frozen=True)
class Machine:
    """The runtimes of one program. Each list has an entry per tied group."""

    options: list[Ints]  # (options, 3, 6)
    waste: list[Floats]  # (options,) as shares of the least runtime
    padded_elements: list[Floats]  # (options,)
    copy_waste: dict[tuple[int, int], float]  # by the producer's and the consumer's group
    least_runtime: float
    noise: float

    def measure(self, choices: Ints, rng: np.random.Generator) -> Ints:
        """Return (configs,) a runtime for each column of `choices` (groups, configs)."""
        waste = costs.sum_over_groups(self.waste, choices)
        for (producer, consumer), share in self.copy_waste.items():
            waste += share * costs.needs_copy(self.options, choices, producer, consumer)
        fast_memory = sum(elements.mean() for elements in self.padded_elements)
        spills = costs.sum_over_groups(self.padded_elements, choices) > fast_memory
        runtime = self.least_runtime * (1 + waste * (1 + _SPILL_COST * spills))
        return costs.add_noise(runtime, self.noise, rng)


def build_machine(
    program: Program, source: Source, architecture: object, rng: np.random.Generator
) -> Machine:
    """Draw a program's costs. `rng` must be the same for its default and random files."""
    group, leaders = costs.tied_groups(program)
    options = [costs.draw_options(site, _keyed_rng(architecture, site.tie)) for site in leaders]
    factor = _draw_group_factors(leaders, architecture, _SPREADS[source], rng)
    least_runtime = sum(_site_work(site) for site in program.sites)
    nodes = program.module.computations[0].instructions
    first_consumer: dict[int, str] = {}  # its opcode, by row
    for node in nodes:
        for operand in node.operand_ids:
            first_consumer.setdefault(operand, node.opcode)

    waste = [np.zeros(len(group_options)) for group_options in options]
    padded_elements = [np.zeros(len(group_options)) for group_options in options]
    for site, site_group in zip(program.sites, group.tolist(), strict=True):
        padding = costs.slot_padding(site, options[site_group], slot=0)
        padding_cost = _PADDING_COST * _site_work(site) * (np.sqrt(padding / padding.min()) - 1)
        move_cost = _move_cost(
            site,
            options[site_group],
            opcode=nodes[site.row].opcode,
            consumer=first_consumer.get(site.row),
        )
        waste[site_group] += factor[site_group] * (padding_cost + move_cost) / least_runtime
        padded_elements[site_group] += prod(site.shapes[0]) * padding

    copy_waste = {
        (producer, consumer): _COPY_COST * factor[consumer] * elements / least_runtime
        for (producer, consumer), elements in costs.passed_elements(program, group).items()
    }
    return Machine(
        options, waste, padded_elements, copy_waste, least_runtime, _SPREADS[source].noise
    )


def _draw_group_factors(
    leaders: list[Site], architecture: object, spreads: _Spreads, rng: np.random.Generator
) -> Floats:
    of_group = [_keyed_rng(architecture, site.tie, "factor") for site in leaders]
    by_architecture = np.array([keyed.lognormal(0, spreads.architecture) for keyed in of_group])
    rank = np.array([keyed.random() for keyed in of_group]).argsort().argsort()
    is_costly = rank < _COSTLY_SHARE * len(leaders)
    by_architecture *= np.where(is_costly, 1 / _COSTLY_SHARE, _HARMLESS_FACTOR)
    return by_architecture * rng.lognormal(0, spreads.graph, len(leaders))


def _site_work(site: Site) -> float:
    """Count a site's output elements, and for a product also its multiply-adds."""
    is_product = site.axes is not None
    multiply_adds = site.shapes[1][-1] if is_product else 0  # per element
    return prod(site.shapes[0]) * (1 + multiply_adds / 256)


def _move_cost(site: Site, options: Ints, opcode: str, consumer: str | None) -> Floats:
    """Return (options,) the cost of making other axes than the last ones minor."""
    total = np.zeros(len(options))
    for slot, shape in enumerate(site.shapes):
        for axis in range(len(shape) - 1):
            rng = _keyed_rng(opcode, consumer, slot, len(shape), axis)
            cost = rng.lognormal()
            if rng.random() < _CHANCE_OF_A_MOVE_COST[slot]:
                total += _MOVE_COST[slot] * cost * prod(shape) * (options[:, slot, 0] == axis)
    return total


def run_search(
    program: Program, machine: Machine, collection: Collection, count: int, rng: np.random.Generator
) -> tuple[LayoutConfigs, Ints]:
    """Return `count` configs of the collection's search, with their runtimes."""
    if collection.search == "default":
        choices, runtime = _search_genetically(machine, max(count, _SHORTEST_SEARCH), rng)
    else:
        choices = _draw_uniformly(machine, count, rng)
        if collection.source == "nlp" and count > TEST_FILE + 1:
            choices[:, :_REPEATS] = 0
        runtime = machine.measure(choices, rng)
    rows = rng.permutation(len(runtime))[:count]
    return costs.as_configs(program, machine.options, choices[:, rows]), runtime[rows]


def _draw_uniformly(machine: Machine, count: int, rng: np.random.Generator) -> Ints:
    return np.stack(
        [rng.integers(len(options), size=count, dtype=np.uint8) for options in machine.options]
    )


def _search_genetically(
    machine: Machine, count: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Start from the compiler's choice, and return every config measured, with its runtime."""
    parents = np.zeros((len(machine.options), 1), np.uint8)
    generations = [parents]
    runtimes = [machine.measure(parents, rng)]
    for _ in range(0, count, _GENERATION_SIZE):
        mothers = rng.choice(parents, _GENERATION_SIZE, axis=1)
        fathers = rng.choice(parents, _GENERATION_SIZE, axis=1)
        children = np.where(rng.random(mothers.shape) < 0.5, mothers, fathers)
        mutates = rng.random(children.shape) < _MUTATION_RATE
        children = np.where(mutates, _draw_uniformly(machine, _GENERATION_SIZE, rng), children)
        runtime = machine.measure(children, rng)
        generations.append(children)
        runtimes.append(runtime)
        parents = children[:, runtime.argsort()[:_PARENT_COUNT]]
    return np.hstack(generations), np.concatenate(runtimes)
