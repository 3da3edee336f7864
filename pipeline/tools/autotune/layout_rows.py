"""A user's layout configs: read from rows of `node_config_feat`, and checked."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.features.example import Sites
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH, SLOTS, LayoutConfigs, impossible
from pipeline.graph.ties import encode_options
from pipeline.report.operations import option_text
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError

_VALUES_AT_ONCE = 2**17  # few enough to stay in the processor's cache


class KeyReader:
    def __init__(self, configs: LayoutConfigs, sites: Sites) -> None:
        self._configs = configs
        self._leader = np.unique(configs.group, return_index=True)[1]
        self._rank = (sites.tensors.layout >= 0).sum(axis=-1)  # (sites, 3)
        self._rank[:, 1:] = self._rank[:, 1:].max(axis=1, keepdims=True)  # their order is a guess
        least = np.full((len(self._leader), SLOTS), MAX_RANK)
        np.minimum.at(least, configs.group, self._rank)
        self.possible = ~impossible(configs.options, least[configs.option_group])  # (options,)
        self._codes = np.split(encode_options(configs.options[None])[0], configs.option_start[1:-1])

    def read(self, given: NDArray[Any]) -> Ints:
        configs = self._configs
        sites, groups = len(configs.group), len(self._leader)
        if given.shape[1:] == (sites, LAYOUT_WIDTH):
            keys = self._decode(given)
        elif given.shape[1:] == (groups,):
            keys = self._numbers(given)
        else:
            raise InputError(
                f"the configs have shape {given.shape}. Give (n, {sites}, {LAYOUT_WIDTH}) rows of "
                f"node_config_feat, or (n, {groups}) option numbers."
            )
        for group in np.unique(configs.option_group[~self.possible]):
            is_possible = self.possible[configs.option_start[group] :][keys[:, group]]
            for number in np.flatnonzero(~is_possible):
                chosen = keys[number] + configs.option_start[:-1]
                self._refuse(number, configs.options[chosen[configs.group]])
        return keys.astype(configs.choices.dtype, copy=False)

    def _numbers(self, given: NDArray[Any]) -> Ints:
        counts = self._configs.option_counts
        with np.errstate(invalid="ignore"):
            keys = given.astype(self._configs.choices.dtype, copy=False)
        if (keys.max(axis=0, initial=0) >= counts).any() or (
            keys is not given and (keys != given).any()
        ):
            number, group = np.argwhere((keys != given) | (keys >= counts))[0]
            raise InputError(
                f"config {number}: group {group} has the options 0 to {counts[group] - 1}, "
                f"and no {given[number, group]}"
            )
        return keys

    def _decode(self, rows: NDArray[Any]) -> Ints:
        led, group = rows[:, self._leader], self._configs.group
        step = _VALUES_AT_ONCE // (len(group) * LAYOUT_WIDTH) + 1
        for first in range(0, len(rows), step):
            untied = led[first : first + step, group] != rows[first : first + step]
            for number in first + np.flatnonzero(untied.any(axis=(1, 2))):
                self._refuse(number, rows[number])
        keys, codes = np.empty(led.shape[:2], np.int64), encode_options(led)
        for each, known in enumerate(self._codes):
            order = known.argsort()
            places = known.searchsorted(codes[:, each], sorter=order)
            keys[:, each] = order.take(places, mode="clip")
            for number in np.flatnonzero(known[keys[:, each]] != codes[:, each]):
                self._refuse(number, rows[number])
        return keys

    def _refuse(self, number: int | np.integer[Any], row: NDArray[Any]) -> None:
        """Names the first fault of a config (sites, 18) that has one."""
        configs, codes = self._configs, encode_options(row[None])[0]
        leader = self._leader[configs.group]
        pairs = zip(codes, configs.group, strict=True)
        for faulty, cause in [
            (impossible(row, self._rank), "names an axis twice, or one that its tensor lacks"),
            (
                np.array([code not in self._codes[group] for code, group in pairs]),
                "is neither in the graph's file nor in its tied group's search space",
            ),
            (
                codes != codes[leader],
                "differs from that of its tied group. In the graph's file they always choose alike",
            ),
        ]:
            for site in np.flatnonzero(faulty):
                node, layout = configs.nodes[site], option_text(row[site].astype(int))
                raise InputError(
                    f"config {number}: node {node} has the layout {layout}, which {cause}."
                )
