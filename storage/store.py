"""Where things lie in a store, and the two commits: publishing a version and promoting a run."""

import difflib
import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from shardmill.errors import ConfigError, MissingError
from shardmill.storage.folder import Folder
from shardmill.storage.locations import open_folder
from shardmill.storage.manifest import Amendment, Document, Manifest
from shardmill.storage.migration import recovered_choices
from shardmill.storage.runs import RUN_ID, Promotion, Run, Verdict

D = TypeVar("D", bound=Document)

NAME = re.compile(r"\w[\w.+ -]{0,99}(?<![. ])")
AMENDMENT, STOP = "recipe.json", "stop.json"


def now() -> str:
    """The time, as the store's documents give it."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def version_path(version: int) -> str:
    """Where a version's manifest lies in its dataset's folder."""
    return f"versions/{version:06d}.json"


def remainder_path(version: int) -> str:
    """Where the manifest lies of what an erasure has left of a version. See `versions/remainders.py`."""
    return f"remainders/{version:06d}.json"


@dataclass(frozen=True)
class DatasetStore:
    """One dataset's part of a store."""

    name: str
    folder: Folder

    def load(self, kind: type[D], path: str) -> D | None:
        """A document of this dataset, or None if there is none at `path`."""
        try:
            return kind.from_bytes(self.folder.read(path), self.folder.url(path), self.folder)
        except MissingError:
            return None

    def numbers(self, path: str) -> list[int]:
        """The numbers of the documents in a folder such as `versions`, in order."""
        return sorted(int(name[:-5]) for name in self.folder.names(path) if re.fullmatch(r"\d{6,}\.json", name))

    def versions(self) -> list[int]:
        """The numbers of the versions that the store has, in order."""
        return self.numbers("versions")

    def remainders(self) -> list[int]:
        """The erased versions of which something is left, for the models that were trained on them."""
        return self.numbers("remainders")

    def comparable_versions(self) -> list[int]:
        """The versions and the remainders, in order."""
        return sorted({*self.versions(), *self.remainders()})

    def latest(self) -> Manifest | None:
        """The latest version, if there is one."""
        versions = self.versions()
        return self.amended(self.manifest(versions[-1])) if versions else None

    def amended(self, manifest: Manifest) -> Manifest:
        """A version with the recipe and the [source] settings that stand, which may be younger than its records."""
        found = self.load(Amendment, AMENDMENT)
        if found is None or found.version != manifest.version:
            return manifest
        settings = manifest.settings.model_copy(update={"source": found.source})
        return manifest.model_copy(update={"recipe": found.recipe, "settings": settings})

    def amend(self, amendment: Amendment) -> None:
        """Keep a change to how the source is read that changed no record, and so made no version."""
        self.folder.write(AMENDMENT, amendment.to_bytes())

    def manifest(self, version: int) -> Manifest:
        """One whole version, or an error that names those that there are."""
        return self._manifest_at(version, version_path(version))

    def manifest_or_remainder(self, version: int) -> Manifest:
        """A version that a model has learnt from, or else what an erasure has left of it, which may lack records."""
        return self._manifest_at(version, version_path(version), remainder_path(version))

    def _manifest_at(self, version: int, *paths: str) -> Manifest:
        for path in paths:
            if manifest := self.load(Manifest, path):
                return manifest.model_copy(update={"dataset": self.name})  # The folder may have been renamed.
        versions = self.versions()
        gone = ", since `shardmill gc` has freed or erased it" if 0 < version < max(versions, default=0) else ""
        known = ", ".join(map(str, versions[-10:])) or "none"
        raise ConfigError(f"{self.name} has no version {version}{gone}. Its latest versions: {known}.")

    def publish(self, manifest: Manifest) -> bool:
        """Commit a version. False if another ingest took this version number first."""
        return self.folder.create(version_path(manifest.version), manifest.to_bytes())

    def run_ids(self) -> list[str]:
        """Finished runs and unfinished ones."""
        return [name for name in self.folder.names("runs") if RUN_ID.fullmatch(name)]

    def run_folder(self, run: str) -> Folder:
        """Where a run's files lie."""
        return self.folder.child(f"runs/{run}")

    def run(self, run: str) -> Run | None:
        """A run, if it is finished."""
        return self.load(Run, f"runs/{run}/run.json")

    def chosen_for(self, run: Run) -> dict[str, Any]:
        """The settings that the user chose for a run, by dotted key. Its retrain settings are those that it won by."""
        chosen = recovered_choices(self.folder, run.run, run.version) if run.chosen is None else run.chosen
        verdict = self.verdict(run.run)
        if not (verdict and verdict.promoted):
            return chosen
        judged = {f"retrain.{key}" for key in verdict.settings}
        return {key: value for key, value in chosen.items() if key not in judged} | verdict.chosen

    def runs(self) -> list[Run]:
        """The finished runs, oldest first."""
        return sorted(filter(None, map(self.run, self.run_ids())), key=lambda run: run.finished)

    def promotions(self, last: int) -> list[Promotion]:
        """The latest promotions, oldest first."""
        paths = [f"promotions/{number:06d}.json" for number in self.numbers("promotions")[-last:]]
        return list(filter(None, (self.load(Promotion, path) for path in paths)))

    def promoted(self) -> str | None:
        """The run whose model is in use, if there is one."""
        return next((promotion.run for promotion in self.promotions(last=1)), None)

    def run_in_use(self) -> Run | None:
        """The run whose model is in use, itself."""
        promoted = self.promoted()
        return self.run(promoted) if promoted else None

    def verdict(self, run: str) -> Verdict | None:
        """A run's verdict, if it has been judged."""
        return self.load(Verdict, f"runs/{run}/verdict.json")

    def promote(self, run: str, replacing: str | None, reason: str) -> bool:
        """Make `run` the model in use. False if `replacing` no longer is."""
        number = max(self.numbers("promotions"), default=0)
        current = self.load(Promotion, f"promotions/{number:06d}.json")
        if (current.run if current else None) != replacing:
            return False
        promotion = Promotion(run=run, replaced=replacing, at=now(), reason=reason)
        return self.folder.create(f"promotions/{number + 1:06d}.json", promotion.to_bytes())


class Store:
    """A folder or S3 prefix that holds datasets."""

    def __init__(self, location: str) -> None:
        self.folder = open_folder(location)

    def dataset(self, name: str) -> DatasetStore:
        """A dataset's part of the store, whether or not it has a version yet."""
        name = unicodedata.normalize("NFC", name)  # macOS gives names with their accents apart.
        if not NAME.fullmatch(name):
            raise ConfigError(
                f"{name!r} cannot name a dataset. Use up to 100 letters, digits, spaces and . _ + -, "
                "starting with a letter or a digit."
            )
        return DatasetStore(name, self.folder.child(f"datasets/{name}"))

    def datasets(self) -> list[DatasetStore]:
        """The datasets that have a folder in the store."""
        return [self.dataset(name) for name in self.folder.names("datasets") if NAME.fullmatch(name)]

    def version(self, reference: str) -> tuple[DatasetStore, Manifest]:
        """The version that `NAME` or `NAME@3` stands for."""
        name, at, number = reference.partition("@")
        if at and not number.isdecimal():
            raise ConfigError(f"{reference!r} is not a dataset. Write NAME, or NAME@3 for its version 3.")
        dataset = self.dataset(name)
        versions = dataset.versions()
        if not versions:
            raise self._unknown(name)
        return dataset, dataset.manifest(int(number) if at else versions[-1])

    def run(self, reference: str) -> tuple[DatasetStore, Run]:
        """The run that a run id stands for, or a dataset's promoted one."""
        parsed = RUN_ID.fullmatch(reference)
        if parsed and NAME.fullmatch(parsed["dataset"]):
            dataset = self.dataset(parsed["dataset"])
            if run := dataset.run(reference):
                return dataset, run
            raise ConfigError(f"There is no finished run {reference}. `shardmill show {dataset.name}` lists them.")
        dataset, _ = self.version(reference)
        promoted = dataset.promoted()
        if promoted is None or "@" in reference:
            raise ConfigError(
                f"{reference} names no model. Give a run id, or the name of a dataset that has been trained "
                f"(`shardmill train {dataset.name}`)."
            )
        run = dataset.run(promoted)
        if run is None:
            raise MissingError(f"{dataset.run_folder(promoted).url()} is missing. Promote another run.")
        return dataset, run

    def _unknown(self, name: str) -> ConfigError:
        names = [dataset.name for dataset in self.datasets() if dataset.versions()]
        near = difflib.get_close_matches(name, names, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"It holds: {', '.join(names[:20]) or 'nothing'}."
        return ConfigError(
            f"There is no dataset {name} in {self.folder.url()}. {hint} "
            "Make one with `shardmill ingest SOURCE`, or choose another --store."
        )
