"""The layout files of `demo --scale`: a made-up TPU, and the searches that measure configs on it.

Our prior knows only the first of its effects, so a model must learn the others from the runtimes.

1. Padding a site's output to 8 x 128 tiles wastes work.
2. Moving a tensor's minor axis is free at some sites and dear at others. That depends on the
   operation, on the one after it, and on the axis.
3. A tensor is copied if its consumer wants another layout than its producer made.
4. All waste costs more once the padded tensors outgrow the fast memory, so effects do not add up.
5. Each tied group of an architecture has a factor of its own, which only its relatives can teach.
6. So does each group of a graph. Nothing teaches that smaller factor, nor the measuring noise.
"""

import zlib
from collections import Counter
from dataclasses import dataclass
from math import prod

import numpy as np

from pipeline.demo.costs import as_configs, measured, options_of, padding_of, tied_groups
from pipeline.demo.programs import Program, Site
from pipeline.graph.configs import LayoutConfigs
from pipeline.support.arrays import Floats, Ints

_CHANCE_OF_A_COST = (0.6, 0.3, 0.3)  # of moving the minor axis, by slot
_MOVE_COST, _COPY_COST, _SPILL_COST = (0.5, 0.1, 0.1), 0.1, 0.4
_BY_ARCHITECTURE, _BY_GRAPH, _NOISE = 1.0, 0.15, 5e-4  # standard deviations, in nats
_GENERATION, _PARENTS, _MUTATION = 200, 50, 0.1
_SHORTEST_SEARCH = 5000  # a file with fewer configs has a sample of these


def _drawn_for(*key: object) -> np.random.Generator:
    """It gives the same numbers for the same key, in every graph."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


@dataclass(frozen=True)
class Machine:
    """The runtimes of one program. Each list has an entry per tied group."""

    options: list[Ints]  # (options, 3, 6)
    waste: list[Floats]  # (options,) as shares of the least runtime
    padded: list[Floats]  # (options,) the padded elements
    copies: dict[tuple[int, int], float]  # by the producer's and the consumer's group
    least_runtime: float

    def runtime(self, choices: Ints, rng: np.random.Generator) -> Ints:
        """(configs,) one measurement of each column of `choices` (groups, configs)."""
        waste, padded = (
            np.sum([values[chosen] for values, chosen in zip(each, choices, strict=True)], axis=0)
            for each in (self.waste, self.padded)
        )
        for (source, own), share in self.copies.items():
            made = self.options[source][choices[source], 0, 0]
            wanted = self.options[own][choices[own], 1, 0]
            waste = waste + share * ((made != wanted) & (made >= 0) & (wanted >= 0))
        spills = padded > sum(each.mean() for each in self.padded)
        return measured(self.least_runtime * (1 + waste * (1 + _SPILL_COST * spills)), _NOISE, rng)


def machine_for(program: Program, architecture: object, rng: np.random.Generator) -> Machine:
    """`rng` must be the same for the graph's default and random files."""
    sites, (group, leaders) = program.sites, tied_groups(program)
    options = [options_of(each, _drawn_for(architecture, each.tie)) for each in leaders]
    factors = [_drawn_for(architecture, each.tie, "factor") for each in leaders]
    factor = np.array([each.lognormal(0, _BY_ARCHITECTURE) for each in factors])
    factor *= rng.lognormal(0, _BY_GRAPH, len(leaders))
    nodes = program.module.computations[0].instructions
    after = {operand: node.opcode for node in reversed(nodes) for operand in node.operand_ids}
    least = sum(_work(site) for site in sites)
    waste, padded = ([np.zeros(len(each)) for each in options] for _ in range(2))
    copies = Counter[tuple[int, int]]()
    for site, own in zip(sites, group.tolist(), strict=True):
        padding = padding_of(site, options[own], 0)
        moves = _moves(site, options[own], nodes[site.row].opcode, after.get(site.row))
        wasted = 0.2 * _work(site) * (np.sqrt(padding / padding.min()) - 1) + moves
        waste[own] += factor[own] * wasted / least
        padded[own] += prod(site.shapes[0]) * padding
        if site.source is not None:
            copies[int(group[site.source]), own] += prod(site.shapes[1])
    shares = {ends: _COPY_COST * factor[ends[1]] * size / least for ends, size in copies.items()}
    return Machine(options, waste, padded, shares, least)


def _work(site: Site) -> float:
    """Its elements, and for a product also its multiply-adds."""
    return prod(site.shapes[0]) * (1 + bool(site.axes) * site.shapes[1][-1] / 256)


def _moves(site: Site, options: Ints, opcode: str, consumer: str | None) -> Floats:
    """(options,)."""
    total = np.zeros(len(options))
    for slot, shape in enumerate(site.shapes):
        for axis in range(len(shape) - 1):
            quirk = _drawn_for(opcode, consumer, slot, len(shape), axis)
            cost = quirk.lognormal() * (quirk.random() < _CHANCE_OF_A_COST[slot])
            total += _MOVE_COST[slot] * cost * prod(shape) * (options[:, slot, 0] == axis)
    return total


def layout_runs(
    program: Program, machine: Machine, search: str, count: int, rng: np.random.Generator
) -> tuple[LayoutConfigs, Ints]:
    if search == "default":
        choices, runtime = _genetic_search(machine, max(count, _SHORTEST_SEARCH), rng)
    else:
        choices = _uniform(machine, count, rng)
        runtime = machine.runtime(choices, rng)
    rows = rng.permutation(len(runtime))[:count]
    return as_configs(program, machine.options, choices[:, rows]), runtime[rows]


def _uniform(machine: Machine, count: int, rng: np.random.Generator) -> Ints:
    return np.stack([rng.integers(len(o), size=count, dtype=np.uint8) for o in machine.options])


def _genetic_search(machine: Machine, count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Every config that it measures, with its runtime. It starts from the compiler's choice."""
    parents = np.zeros((len(machine.options), 1), np.uint8)
    tried, runtimes = [parents], [machine.runtime(parents, rng)]
    for _ in range(0, count, _GENERATION):
        mothers, fathers = (rng.choice(parents, _GENERATION, axis=1) for _ in range(2))
        children = np.where(rng.random(mothers.shape) < 0.5, mothers, fathers)
        mutated = rng.random(children.shape) < _MUTATION
        tried.append(np.where(mutated, _uniform(machine, _GENERATION, rng), children))
        runtimes.append(machine.runtime(tried[-1], rng))
        parents = tried[-1][:, runtimes[-1].argsort()[:_PARENTS]]
    return np.hstack(tried), np.concatenate(runtimes)
