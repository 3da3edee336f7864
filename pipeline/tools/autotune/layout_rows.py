"""A user's layout configs: read from rows of `node_config_feat`, and checked."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.features.example import Sites
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH, SLOTS, LayoutConfigs, is_impossible
from pipeline.graph.ties import encode_options
from pipeline.report.operations import option_text
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError

_VALUES_AT_ONCE = 2**17  # few enough to stay in the processor's cache


class KeyReader:
    """Quick checks of all configs find a faulty one, and `_check_config` says what is wrong."""

    def __init__(self, configs: LayoutConfigs, sites: Sites) -> None:
        self._configs = configs
        _, self._first_site = np.unique(configs.group, return_index=True)  # (groups,)
        self._rank = (sites.tensors.layout >= 0).sum(axis=-1)  # (sites, 3)
        # The operands' order is a guess, so each may have the higher rank.
        self._rank[:, 1:] = self._rank[:, 1:].max(axis=1, keepdims=True)
        lowest_rank = np.full((len(self._first_site), SLOTS), MAX_RANK)  # (groups, 3)
        np.minimum.at(lowest_rank, configs.group, self._rank)
        self.is_possible = ~is_impossible(configs.options, lowest_rank[configs.option_group])
        codes = encode_options(configs.options[None])[0]
        self._codes_by_group = np.split(codes, configs.option_start[1:-1])

    def read(self, given: NDArray[Any]) -> Ints:
        """Return keys (n, groups) from rows (n, sites, 18) or option numbers (n, groups)."""
        site_count = len(self._configs.group)
        group_count = len(self._first_site)
        if given.shape[1:] == (site_count, LAYOUT_WIDTH):
            keys = self._read_rows(given)
        elif given.shape[1:] == (group_count,):
            keys = self._read_option_numbers(given)
        else:
            raise InputError(
                f"the configs have shape {given.shape}. Give (n, {site_count}, {LAYOUT_WIDTH}) "
                f"rows of node_config_feat, or (n, {group_count}) option numbers."
            )
        self._check_possible(keys)
        return keys.astype(self._configs.choices.dtype, copy=False)

    def _read_option_numbers(self, given: NDArray[Any]) -> Ints:
        counts = self._configs.option_counts
        with np.errstate(invalid="ignore"):
            keys = given.astype(self._configs.choices.dtype, copy=False)
        is_too_large = (keys.max(axis=0, initial=0) >= counts).any()
        changed_in_cast = keys is not given and (keys != given).any()
        if is_too_large or changed_in_cast:
            number, group = np.argwhere((keys != given) | (keys >= counts))[0]
            raise InputError(
                f"config {number}: group {group} has the options 0 to {counts[group] - 1}, "
                f"and no {given[number, group]}"
            )
        return keys

    def _read_rows(self, rows: NDArray[Any]) -> Ints:
        group_rows = rows[:, self._first_site]  # (n, groups, 18)
        self._check_ties(rows, group_rows)
        codes = encode_options(group_rows)
        keys = np.empty(group_rows.shape[:2], np.int64)
        for group, known_codes in enumerate(self._codes_by_group):
            order = known_codes.argsort()
            places = known_codes.searchsorted(codes[:, group], sorter=order)
            keys[:, group] = order.take(places, mode="clip")
            is_unknown = known_codes[keys[:, group]] != codes[:, group]
            for number in np.flatnonzero(is_unknown).tolist():
                self._check_config(number, rows[number])
        return keys

    def _check_ties(self, rows: NDArray[Any], group_rows: NDArray[Any]) -> None:
        group = self._configs.group
        step = _VALUES_AT_ONCE // (len(group) * LAYOUT_WIDTH) + 1
        for start in range(0, len(rows), step):
            chunk = slice(start, start + step)
            is_untied = (group_rows[chunk, group] != rows[chunk]).any(axis=(1, 2))
            for number in (start + np.flatnonzero(is_untied)).tolist():
                self._check_config(number, rows[number])

    def _check_possible(self, keys: Ints) -> None:
        configs = self._configs
        for group in np.unique(configs.option_group[~self.is_possible]):
            is_possible = self.is_possible[configs.option_start[group] :][keys[:, group]]
            for number in np.flatnonzero(~is_possible).tolist():
                chosen = keys[number] + configs.option_start[:-1]
                self._check_config(number, configs.options[chosen[configs.group]])

    def _check_config(self, number: int, layouts: NDArray[Any]) -> None:
        """Raise InputError for the first fault of one config's layouts (sites, 18)."""
        configs = self._configs
        codes = encode_options(layouts[None])[0]
        is_invalid = is_impossible(layouts, self._rank)
        is_unknown = np.array(
            [
                code not in self._codes_by_group[group]
                for code, group in zip(codes, configs.group, strict=True)
            ]
        )
        is_untied = codes != codes[self._first_site[configs.group]]
        faults = [
            (is_invalid, "names an axis twice, or one that its tensor lacks"),
            (is_unknown, "is neither in the graph's file nor in its tied group's search space"),
            (
                is_untied,
                "differs from that of its tied group. In the graph's file they always choose alike",
            ),
        ]
        for is_faulty, cause in faults:
            if is_faulty.any():
                site = is_faulty.argmax()
                node = configs.nodes[site]
                layout = option_text(layouts[site].astype(int))
                raise InputError(
                    f"config {number}: node {node} has the layout {layout}, which {cause}."
                )
