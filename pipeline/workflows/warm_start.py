"""`init=BUNDLE`: each model starts from the networks of the bundle's model of the same name."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from pipeline.bundle.contents import StoredBundle, StoredModel
from pipeline.bundle.folder import read_bundle
from pipeline.bundle.prior import names_prior
from pipeline.ensemble.plan import ModelConfig, PlannedModel, Trial
from pipeline.ensemble.score_table import FIRST
from pipeline.features.featurizer import feature_key
from pipeline.graph.graph import Kind
from pipeline.models.registry import declared, settings_read_by
from pipeline.models.serialization import model_of
from pipeline.support.errors import InputError, bulleted
from pipeline.support.progress import log, some
from pipeline.training.member import Member
from pipeline.workflows.config import RunConfig


def read_init(config: RunConfig, kinds: Sequence[Kind]) -> StoredBundle | None:
    """The bundle, if there is one. It must fit this run's graphs of those kinds."""
    if not (bundle := init_of(config)):
        return None
    if not set(kinds) & set(bundle.kinds):
        raise InputError(
            f"init={config.init} is for {' and '.join(bundle.kinds)}, and this run has no such "
            "graphs"
        )
    if found := mismatches(config, bundle, kinds):
        raise InputError(
            bulleted(f"init={config.init} does not fit this run. Give its values:", found)
        )
    for kind in sorted(set(kinds)):
        for name in config.models.keys() - bundle.settings(kind).keys():
            log.warning('init has no %s model "%s", so that one starts from nothing', kind, name)
    return bundle


def init_of(config: RunConfig) -> StoredBundle | None:
    """With the models that this run also has. None for `prior`, where training starts anyway."""
    if config.init is None or names_prior(config.init):
        return None
    bundle, models = read_bundle(config.init), {}
    for name in (name for name in config.models if name in bundle.models):
        if not (model := bundle.models[name].trainable()):
            raise InputError(
                f"init={config.init} has features or networks of bundle format 1, which can score "
                "but cannot be trained further. `tpurank compress` distils it into one that can."
            )
        models[name] = model
    return replace(bundle, models=models)


def mismatches(config: RunConfig, bundle: StoredBundle, kinds: Sequence[Kind]) -> list[str]:
    """The settings in which the bundle differs from this run."""
    found = (
        f"in ensemble.{name}: " * (name != FIRST) + difference
        for name, stored in bundle.models.items()
        if isinstance(stored, StoredModel)
        for kind in sorted(set(kinds))
        if kind in stored.networks
        for difference in _differences(config.models[name], stored, kind)
    )
    return list(dict.fromkeys(found))


def warm_started(trial: Trial, bundle: StoredBundle | None) -> Trial:
    warm = {
        name: _warm_started(trial.models[name], bundle.models[name].networks)
        for name in trial.models
        if bundle and name in bundle.settings(trial.kind)
    }
    return replace(trial, models={**trial.models, **warm})


def _warm_started(model: PlannedModel, stored: Mapping[str, Sequence[bytes]]) -> PlannedModel:
    """The stored networks are shared out among the members, which get a gentler schedule."""
    train = model.config.train
    length = 1 if train.steps else train.warm.length

    def warm(member: Member) -> Member:
        networks = stored.get(member.collection or "") or stored[member.kind]
        alike = model.own.get(member.collection or "") or model.joint
        start, fixed = networks[alike.index(member) % len(networks)], _fixed(model.config.model)
        return replace(
            member,
            model=member.model | {k: v for k, v in model_of(start).items() if k not in fixed},
            options=member.options.with_rates_times(train.warm.learning_rate),
            steps=math.ceil(length * member.steps),
            start=None if member.base else start,
        )

    return model.with_members(warm)


def seen_by_init(trials: Sequence[Trial], bundle: StoredBundle | None) -> list[str]:
    """The evaluated graphs that the bundle has, or may have, trained on. It warns of them."""
    if bundle is None:
        return []
    warm, known = [t for t in trials if t.kind in bundle.kinds], bundle.trained_on
    evaluated, held = (
        sorted({g.file.id for g in graphs if known is None or g.fingerprint in known})
        for graphs in (
            [g for trial in warm for g in trial.split.targets if g.file.split != "test"],
            [g for trial in warm for g, _ in trial.held_out],
        )
    )
    trained = "trained" if known else "does not say what it saw, and may have trained"
    if evaluated:
        log.warning("init %s on %s, whose scores are then inflated", trained, some(evaluated))
    if held:
        log.warning(
            "init %s on %s, which folds now hold out. Their out-of-fold scores are then inflated, "
            "and the blend trusts the networks too much.",
            trained,
            some(held),
        )
    return evaluated


def _differences(config: ModelConfig, bundled: StoredModel, kind: Kind) -> Iterator[str]:
    stored = model_of(bundled.networks[kind][0])
    if stored["name"] != config.model["name"]:
        yield f"model={stored['name']}, where this run has {config.model['name']}"
        return
    wanted = _fixed(settings_read_by(kind, config.model))
    yield from _unlike("model", {key: stored.get(key) for key in wanted}, wanted)
    ours = config.featurize
    # These change the inputs' values a little, and neither their number nor their meaning.
    theirs = replace(bundled.features, tpu=ours.tpu, trace=ours.trace, frequency=ours.frequency)
    theirs = replace(theirs, groups=theirs.groups | {"paired": ours.uses("paired")})
    if feature_key(theirs, kind) != feature_key(ours, kind):
        yield from _unlike("featurize", asdict(theirs), asdict(ours))
    if kind == "layout":
        yield from _unlike("prune", asdict(bundled.prune), asdict(config.prune))


def _fixed(model: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a bundle must match. It supplies those that are automatic or calibrated."""
    calibrated = (calibration := declared(model).calibration) and calibration.setting
    return {key: value for key, value in model.items() if value != "auto" and key != calibrated}


def _unlike(section: str, theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> Iterator[str]:
    for key in {**theirs, **ours}:
        old, new = theirs.get(key, False), ours.get(key, False)
        if isinstance(old, dict):
            yield from _unlike(f"{section}.{key}", old, new)
        elif old != new:
            old, new = ("null" if each is None else str(each).lower() for each in (old, new))
            yield f"{section}.{key}={old}, where this run has {new}"
