"""How far one version's distributions lie from another's. A score of 0 is no drift.

For classes, categories and nulls it is the share of records that would have to change. For numbers it
is half the shift of the mean or of the deviation, in the older version's deviations.
"""

from collections.abc import Iterator, Mapping

from shardmill.schema.features import Feature, FeatureStatistics
from shardmill.schema.names import column_named
from shardmill.schema.splits import SPLITS
from shardmill.storage.manifest import Drift, Manifest


def class_totals(manifest: Manifest) -> dict[str, int]:
    """The records of each class, over all splits."""
    by_class = zip(*(counts for counts in manifest.class_counts.values() if counts), strict=True)
    return dict(zip(manifest.classes, map(sum, by_class), strict=True))


def measured_features(manifest: Manifest) -> list[Feature]:
    """The features whose statistics mean something. Those of class ids and of a record's source do not."""
    layout = manifest.layout
    meaningless = {"label": bool(manifest.classes), "source": layout.has_source}
    return [feature for feature in layout.features if not meaningless.get(feature.name)]


def time_feature(manifest: Manifest) -> str | None:
    """The feature that `split.time` names, if the version is split by one."""
    features = {column.name: column.feature.name for column in manifest.reading.columns}
    features = features or {feature.name: feature.name for feature in manifest.layout.body}
    name = column_named(manifest.settings.split.time, features)
    return features[name] if name else None


def measure_drift(old: Manifest, new: Manifest) -> list[Drift]:
    """The largest drift of each feature that has any, worst first."""
    before, after = old.count(), new.count()
    found, new_time = [], time_feature(new)  # Time always moves on, even as a plain number.
    for feature in measured_features(new):
        if feature.name in old.statistics and feature.name != new_time and feature not in new.layout.annotation:
            drifts = _feature(feature, old.statistics[feature.name], new.statistics[feature.name], before, after)
            found.append(max(drifts, key=lambda drift: drift.score))
    if old.classes and new.classes:
        was, now = class_totals(old), class_totals(new)
        classes = _shares("label", was, sum(was.values()) or 1, now, sum(now.values()) or 1)
        found.append(max(classes, _unmarked(old, new), key=lambda drift: drift.score))
    return sorted((drift for drift in found if drift.score), key=lambda drift: -drift.score)


def _unmarked(old: Manifest, new: Manifest) -> Drift:
    """The share of labelled records that have no class: no box, no tag, or a mask that is all ignored."""
    was, now = (
        manifest.statistics.get("label", FeatureStatistics()).nulls / (sum(map(manifest.count, SPLITS)) or 1)
        for manifest in (old, new)
    )
    detail = f"records with no class went from {was:.0%} to {now:.0%}"
    return Drift(feature="label", score=round(abs(now - was), 4), detail=detail)


def _feature(
    feature: Feature, old: FeatureStatistics, new: FeatureStatistics, before: int, after: int
) -> Iterator[Drift]:
    old, new = _without_rounding_noise(old), _without_rounding_noise(new)
    was, now = old.nulls / before, new.nulls / after
    yield Drift(feature=feature.name, score=round(abs(now - was), 4), detail=f"nulls went from {was:.0%} to {now:.0%}")
    if old.mean is None or new.mean is None:
        return
    if feature.type == "string" and sum(count for _, count in old.common) >= 0.8 * old.values:
        yield _shares(feature.name, dict(old.common), old.values, dict(new.common), new.values)
    elif feature.type != "timestamp":  # Time always moves on.
        spread = old.deviation or new.deviation or abs(old.mean) or 1
        unit = "size" if feature.type in ("string", "bytes") else "value"
        for name, was, now in (("mean", old.mean, new.mean), ("deviation", old.deviation or 0, new.deviation or 0)):
            score = round(min(abs(now - was) / spread / 2, 1e6), 4)
            yield Drift(
                feature=feature.name, score=score, detail=f"the {name} of its {unit} went from {was:.4g} to {now:.4g}"
            )


def _without_rounding_noise(found: FeatureStatistics) -> FeatureStatistics:
    """Sums leave a constant a deviation of some 1e-16, against which any noise in its mean is a great shift."""
    constant = found.values and found.minimum == found.maximum
    return found.model_copy(update={"mean": found.minimum, "deviation": 0}) if constant else found


def _shares(feature: str, old: Mapping[str, int], before: int, new: Mapping[str, int], after: int) -> Drift:
    shifts = {name: new.get(name, 0) / after - old.get(name, 0) / before for name in {**old, **new}}
    most = max(shifts, key=lambda name: abs(shifts[name]))
    detail = f"{most} went from {old.get(most, 0) / before:.0%} to {new.get(most, 0) / after:.0%}"
    return Drift(feature=feature, score=round(sum(map(abs, shifts.values())) / 2, 4), detail=detail)
