"""`init=BUNDLE`: starting a trial's networks from a bundle's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from pipeline.features.featurizer import feature_key
from pipeline.graph.graph import Kind
from pipeline.models.registry import model_settings, settings_read_by
from pipeline.models.serialization import model_of
from pipeline.scoring.prior import names_prior
from pipeline.scoring.stored import StoredBundle, read_bundle
from pipeline.support.errors import InputError, bulleted
from pipeline.support.progress import log, some
from pipeline.training.member import Member, Trial
from pipeline.workflows.config import RunConfig


def read_init(config: RunConfig, kinds: Sequence[Kind]) -> StoredBundle | None:
    """The bundle, if there is one and it fits this run's graphs of those kinds."""
    if not (bundle := init_of(config)):
        return None
    if not (shared := set(kinds) & set(bundle.networks)):
        raise InputError(
            f"init={config.init} is for {' and '.join(bundle.networks)}, and this run has no such "
            "graphs"
        )
    if found := unfitting(config, bundle, kinds):
        raise InputError(
            bulleted(f"init={config.init} does not fit this run. Give its values:", found)
        )
    for kind in sorted(set(kinds) - shared):
        log.warning("init has no %s model, so that one starts from nothing", kind)
    return bundle


def init_of(config: RunConfig) -> StoredBundle | None:
    """None for `prior` too, which is where training starts anyway."""
    return None if config.init is None or names_prior(config.init) else read_bundle(config.init)


def unfitting(config: RunConfig, bundle: StoredBundle, kinds: Sequence[Kind]) -> list[str]:
    """The settings in which the bundle differs from this run."""
    shared = sorted(set(kinds) & set(bundle.networks))
    return list(
        dict.fromkeys(each for kind in shared for each in _differences(config, bundle, kind))
    )


def warmed(trial: Trial, bundle: StoredBundle | None, config: RunConfig) -> Trial:
    """The bundle's networks are dealt out among the members."""
    if bundle is None or trial.kind not in bundle.networks:
        return trial
    gentler, length = config.train.warm, 1 if config.train.steps else config.train.warm.length

    def warm(member: Member) -> Member:
        networks = bundle.networks.get(member.collection or "") or bundle.networks[trial.kind]
        start = networks[trial.serving(member.collection or "").index(member) % len(networks)]
        stored = model_of(start)
        taken = {k: v for k, v in stored.items() if k not in _given(config.model)}
        return replace(
            member,
            model=member.model | taken,
            steps=math.ceil(length * member.steps),
            start=None if member.base else start,
            pace=gentler.learning_rate,
        )

    return trial.with_members(warm)


def seen_by_init(trials: Sequence[Trial], bundle: StoredBundle | None) -> list[str]:
    """The evaluated graphs that the bundle has, or may have, trained on. It warns of them."""
    if bundle is None:
        return []
    warm, known = [t for t in trials if t.kind in bundle.networks], bundle.trained_on
    evaluated, held = (
        sorted(
            {g.file.id for g in graphs if known is None or g.fingerprint in known},
        )
        for graphs in (
            [g for trial in warm for g in trial.targets if g.file.split != "test"],
            [g for trial in warm if trial.folds for g in trial.training if not g.uniform],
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


def _differences(config: RunConfig, bundle: StoredBundle, kind: Kind) -> Iterator[str]:
    stored = model_of(bundle.networks[kind][0])
    if stored["name"] != config.model["name"]:
        yield f"model={stored['name']}, where this run has {config.model['name']}"
        return
    stored |= asdict(model_settings(stored))  # with the defaults that an older format leaves out
    wanted = _given(settings_read_by(kind, config.model))
    yield from _unlike("model", {key: stored[key] for key in wanted}, wanted)
    ours = config.featurize
    # These change the inputs' values a little, and neither their number nor their meaning.
    theirs = replace(bundle.features, tpu=ours.tpu, trace=ours.trace, frequency=ours.frequency)
    theirs = replace(theirs, groups=theirs.groups | {"paired": ours.uses("paired")})
    if feature_key(theirs, kind) != feature_key(ours, kind):
        yield from _unlike("featurize", asdict(theirs), asdict(ours))
    if kind == "layout":
        yield from _unlike("prune", asdict(bundle.prune), asdict(config.prune))


def _given(model: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a bundle must match. It supplies the others."""
    return {key: value for key, value in model.items() if value != "auto" and key != "revision"}


def _unlike(section: str, theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> Iterator[str]:
    for key in {**theirs, **ours}:
        old, new = theirs.get(key, False), ours.get(key, False)
        if isinstance(old, dict):
            yield from _unlike(f"{section}.{key}", old, new)
        elif old != new:
            old, new = ("null" if each is None else str(each).lower() for each in (old, new))
            yield f"{section}.{key}={old}, where this run has {new}"
