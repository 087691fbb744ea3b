"""Compare the columns of a table's files: which have no labels, which have no features, and which do not belong."""

import re
from collections.abc import Collection, Mapping

from shardmill.errors import DataError
from shardmill.schema.features import FeatureStatistics
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.settings import SourceSettings
from shardmill.schema.splits import TRAIN
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.files.paths import split_in
from shardmill.sources.tables.frames import TableFormat

Files = Mapping[str, Mapping[str, Evidence]]
"""The evidence of each file's columns, by the file's name."""

_ID = re.compile(r"(?i:(.*[\W_])?(id|key|index|row))|.*[a-z](Id|ID)")
_UNNAMED = re.compile(r"column_\d+")


def is_named_submission(file: str) -> bool:
    """Whether a file's name says that it is a competition's sample submission."""
    return bool(re.search(r"submi(t|ssion)(?!s|ted)", file.rpartition("/")[2], re.IGNORECASE))


def files_without_features(files: Files, settings: SourceSettings) -> list[str]:
    """The files that hold an id and something to predict, and none of the features that the others share."""
    label = (settings.label or "label").strip().casefold()
    columns = {file: [name.casefold() for name in found] for file, found in files.items()}
    suspects = {
        file
        for file, names in columns.items()
        if is_named_submission(file) or (len(names) == 2 and label in names and _has_id(files[file], settings))
    }
    others = [set(names) for file, names in columns.items() if file not in suspects]
    if not suspects or not others:
        return []
    features = set.intersection(*others) - {label}
    labelled_elsewhere = any(label in names for names in others)

    def has_no_features(file: str) -> bool:
        ids = {name.casefold() for name in files[file] if _has_id([name], settings)} or set(columns[file][:1])
        maybe_label = 0 if labelled_elsewhere else 1  # With no label named, one shared column may be it.
        shared = (features - ids) & set(columns[file])
        return len(shared) <= maybe_label and shared != features - ids

    return [f for f in files if f in suspects and has_no_features(f) and (labelled_elsewhere or is_named_submission(f))]


def _has_id(names: Collection[str], settings: SourceSettings) -> bool:
    return any(_ID.fullmatch(name) or name == settings.id for name in names)


def unlabelled_files(files: Files, *labels: str) -> list[str]:
    """The files that have rows, and no value in any column of labels, as long as some other file has one."""
    filled = {
        file: {name for name, found in columns.items() if found.fits is not None} for file, columns in files.items()
    }
    if all(names.isdisjoint(labels) for names in filled.values()):
        return []
    return [file for file, names in filled.items() if names and names.isdisjoint(labels)]


def renamed_label(files: Files, unlabelled: Collection[str], label: str, settings: SourceSettings) -> list[Notice]:
    """A warning, if a file without the label has a column that no labelled file has: it may be the label."""
    usual = {name for file, columns in files.items() if file not in unlabelled for name in columns}
    for file in unlabelled:
        extra = [name for name in files[file] if name not in usual and not _has_id([name], settings)]
        if extra and label not in files[file]:
            message = (
                f"{file} has no column {label}, so its rows are unlabelled. It has {', '.join(extra[:5])}, which the "
                f"labelled files lack. If that is the label, rename it to {label}."
            )
            return [Notice(code=WarningCode.RENAMED_LABEL, message=message)]
    return []


def require_same_columns(files: Files, label: str | None, settings: SourceSettings, where: str) -> None:
    """Files may lack the label, and gain or lack a few columns, which are then null. Other tables must not mix."""
    if settings.header is False:
        _require_same_positions(files, label, where)
    named = {file: {name for name in columns if not _UNNAMED.fullmatch(name)} for file, columns in files.items()}
    widest = max(named, key=lambda file: len(named[file]))
    most = named[widest]
    for file, names in named.items():
        respelled = {name.casefold() for name in names - most} & {name.casefold() for name in most - names}
        shared = (names & most) | ({label} if names & most and label in names | most else set())
        if names and (respelled or len(shared) <= len(names | most) / 2):
            raise DataError(
                f"In {where}, {file} and {widest} have different columns, such as "
                f"{', '.join(sorted(names ^ most)[:6])}. If they are different tables, give one file or a glob, or "
                "drop some with source.exclude. If they are one, name their columns alike."
            )


def lacking_columns(
    files: Mapping[str, Collection[str]], formats: Mapping[str, TableFormat], known: Mapping[str, FeatureStatistics]
) -> dict[str, str]:
    """For each column that only some files have, one of the others.

    Where a row may leave out a key, as in JSON, a file may well do without one that is `known` to have nulls.
    """
    with_nulls = {name for name, found in known.items() if found.nulls}
    every = dict.fromkeys(name for columns in files.values() for name in columns)
    return {
        name: file
        for file, columns in files.items()
        if columns and not formats[file].sparse
        for name in every
        if name not in columns and (formats[file].fixed_columns or name not in with_nulls)
    }


def _require_same_positions(files: Files, label: str | None, where: str) -> None:
    """With no header, a file that lacks a label in front has every other column one place too early.

    That is taken to be so if it is held out, or has another kind of cell there. Else it lacks its last column.
    """
    widest = max(files, key=lambda file: len(files[file]))
    for file, columns in files.items():
        if label is None or label not in columns or len(columns) != len(files[widest]) - 1:
            continue
        if split_in(file) > TRAIN or columns[label].is_only_text != files[widest][label].is_only_text:
            raise DataError(
                f"In {where}, {file} has {len(columns)} columns and {widest} has {len(files[widest])}. With no header, "
                "nothing says which one it lacks. If it is the label, add it as an empty column, or give the files "
                "headers."
            )
