"""`init=BUNDLE`: each model starts from the networks of the bundle's model of the same name."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from pipeline.bundle.contents import StoredBundle, StoredModel, select_recorded
from pipeline.bundle.folder import read_bundle
from pipeline.bundle.migration.model import to_trainable
from pipeline.bundle.prior import names_prior
from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.score_table import FIRST_MODEL
from pipeline.ensemble.trial import ModelConfig, Trial
from pipeline.features.featurizer import feature_key
from pipeline.graph.graph import Kind
from pipeline.models.gnn.shrinkage import STRENGTH
from pipeline.models.registry import settings_read_by
from pipeline.models.serialization import model_of
from pipeline.support.errors import InputError, format_bullets
from pipeline.support.progress import join_first_few, log
from pipeline.training.member import Member
from pipeline.workflows.config import RunConfig


def read_init(config: RunConfig, kinds: Sequence[Kind]) -> StoredBundle | None:
    """Read the bundle of `init`, if there is one, and check that it fits graphs of those kinds."""
    bundle = read_init_unchecked(config)
    if not bundle:
        return None
    if not set(kinds) & set(bundle.kinds):
        raise InputError(
            f"init={config.init} is for {' and '.join(bundle.kinds)}, and this run has no such "
            "graphs"
        )
    mismatches = find_mismatches(config, bundle, kinds)
    if mismatches:
        heading = f"init={config.init} does not fit this run. Give its values:"
        raise InputError(format_bullets(heading, mismatches))
    for kind in sorted(set(kinds)):
        for name in config.models.keys() - bundle.settings(kind).keys():
            log.warning('init has no %s model "%s", so that one starts from nothing', kind, name)
    return bundle


def read_init_unchecked(config: RunConfig) -> StoredBundle | None:
    """Read the models that this run also has. `prior` needs none, since training starts there."""
    if config.init is None or names_prior(config.init):
        return None
    bundle = read_bundle(config.init)
    models = {}
    for name in config.models:
        if name not in bundle.models:
            continue
        model = to_trainable(bundle.models[name])
        if not model:
            raise InputError(
                f"init={config.init} has features or networks of bundle format 1, which can score "
                "but cannot be trained further. `tpurank compress` distils it into one that can."
            )
        models[name] = model
    return replace(bundle, models=models)


def warm_start(
    members: Sequence[Member], config: ModelConfig, bundle: StoredBundle | None
) -> list[Member]:
    """Share the stored networks out among one model's members, and give them a gentler schedule."""
    model_name = members[0].model_name
    if not bundle or model_name not in bundle.settings(members[0].kind):
        return list(members)
    stored = bundle.models[model_name].networks
    started: dict[Member, Member] = {}
    count = Counter[str | None]()  # of the members so far, by their collection
    for member in members:
        networks = stored.get(member.collection or "") or stored[member.kind]
        start = networks[count[member.collection] % len(networks)]
        count[member.collection] += 1
        settings = member.settings
        length = 1 if settings.steps else settings.warm.length
        started[member] = replace(
            member,
            model=member.model | model_of(start) | _fixed_settings(config.model),
            settings=settings.with_learning_rates_times(settings.warm.learning_rate),
            steps=math.ceil(length * member.steps),
            base=started[member.base] if member.base else None,
            start=None if member.base else start,
        )
    return list(started.values())


def select_seen(
    graphs: Sequence[PreparedGraph], bundle: StoredBundle | None
) -> list[PreparedGraph]:
    """Return the graphs that the bundle or any of its ancestors has, or may have, trained on."""
    if bundle is None:
        return []
    kinds = bundle.kinds
    return select_recorded(bundle.trained_on, [g for g in graphs if g.file.kind in kinds])


def find_seen_by_init(trials: Sequence[Trial], bundle: StoredBundle | None) -> list[str]:
    """Return the evaluated graphs that the bundle has, or may have, trained on; warn of them."""
    evaluated = [g for trial in trials for g in trial.targets if g.file.split != "test"]
    names = sorted({graph.file.id for graph in select_seen(evaluated, bundle)})
    if bundle and names:
        trained = "trained"
        if bundle.trained_on is None:
            trained = "does not say what it saw, and may have trained"
        log.warning("init %s on %s, whose scores are then inflated", trained, join_first_few(names))
    return names


def find_mismatches(config: RunConfig, bundle: StoredBundle, kinds: Sequence[Kind]) -> list[str]:
    """Describe each setting in which the bundle differs from this run."""
    mismatches = []
    for name, stored in bundle.models.items():
        assert isinstance(stored, StoredModel)
        prefix = "" if name == FIRST_MODEL else f"in ensemble.{name}: "
        for kind in sorted(set(kinds)):
            if kind in stored.networks:
                differences = _compare_models(stored, config.models[name], kind)
                mismatches += [prefix + difference for difference in differences]
    return list(dict.fromkeys(mismatches))


def _compare_models(stored: StoredModel, config: ModelConfig, kind: Kind) -> Iterator[str]:
    stored_model = model_of(stored.networks[kind][0])
    if stored_model["name"] != config.model["name"]:
        yield f"model={stored_model['name']}, where this run has {config.model['name']}"
        return
    wanted = _fixed_settings(settings_read_by(kind, config.model))
    yield from _compare_section("model", {key: stored_model.get(key) for key in wanted}, wanted)

    # These may differ: they change the inputs' values a little, and not their number or meaning.
    features = config.featurize
    stored_features = replace(
        stored.features,
        tpu=features.tpu,
        trace=features.trace,
        frequency=features.frequency,
        groups=stored.features.groups | {"paired": features.uses("paired")},
    )
    if feature_key(stored_features, kind) != feature_key(features, kind):
        yield from _compare_section("featurize", asdict(stored_features), asdict(features))
    if kind == "layout":
        yield from _compare_section("prune", asdict(stored.prune), asdict(config.prune))


def _fixed_settings(model: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a bundle must match. It supplies the automatic and fitted ones."""
    return {key: value for key, value in model.items() if value != "auto" and key != STRENGTH}


def _compare_section(
    section: str, stored: Mapping[str, Any], wanted: Mapping[str, Any]
) -> Iterator[str]:
    for key in {**stored, **wanted}:
        old = stored.get(key, False)
        new = wanted.get(key, False)
        if isinstance(old, dict):
            yield from _compare_section(f"{section}.{key}", old, new)
        elif old != new:
            yield f"{section}.{key}={_as_yaml(old)}, where this run has {_as_yaml(new)}"


def _as_yaml(value: Any) -> str:
    return "null" if value is None else str(value).lower()
