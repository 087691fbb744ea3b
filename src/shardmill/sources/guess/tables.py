"""Tables whose rows are the records: one table in any number of files, or features with their labels in a second."""

from collections import Counter
from collections.abc import Sequence

from shardmill.errors import ConfigError, DataError
from shardmill.schema.names import column_named
from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.files.kinds import extension_of, is_answers, kind_of
from shardmill.sources.files.paths import folder_of, splits_by_name, words_in
from shardmill.sources.guess.census import Census, Guess
from shardmill.sources.guess.covering import cover_tables, spell_class_folder
from shardmill.sources.guess.keyed import first_rows
from shardmill.sources.guess.label_lines import OF_LABELS, holds_labels, label_entry, label_files
from shardmill.sources.guess.lines import refuse_known_formats, telling_part
from shardmill.sources.guess.sniff import sniff_file
from shardmill.sources.guess.tree import count_wordings, read_tree
from shardmill.sources.parts import Part, some_of
from shardmill.sources.read.table_entry import kind_of_table
from shardmill.sources.read.table_states import not_in_present_state
from shardmill.sources.tables.formats.registry import TABLE_FORMATS, TABLE_KINDS

_COMPARED, _MOST_FILES = 12, 100
_Headers = dict[Part, list[str]]


def guess_tables(census: Census) -> Guess:
    """The files of the format that most of the bytes have."""
    listing, source = census.listing, census.config.source
    files, outdated = _table_files(census)
    largest, label = max(files, key=lambda file: file.size), census.surveyor.label
    if not census.format:
        refuse_known_formats(census, largest)
    if not label and census.surveyor.needs_labels:
        label = TABLE_FORMATS[kind_of_table(largest, listing, census.config)].usual_label(census.head(largest))
    if listing.single:
        return Guess([Entry.of("table", "{split}" if source.splits and _split(census, files) else "*")], label)
    guess = Guess([], label, passed_over=outdated)
    may_be_labelled = census.surveyor.needs_labels and not source.format and len(listing.files) <= _MOST_FILES
    by_line = label_files(census, listing.files) if may_be_labelled else []
    if by_line and (rows := [file for file in files if not holds_labels(census.lines(file))]):
        doubt = f"{by_line[0].name} may hold a label for each row of {rows[0].name}. The draft pairs them."
        return Guess([_entry(census, rows, outdated, wide=False), label_entry(census, by_line)], doubts=[doubt])
    headers = _headers(census, files) if census.surveyor.needs_labels else {}
    main, *others = _by_columns(headers, census.surveyor.label or "label") or [files]
    if others:
        named_alike = {tuple(words_in(file.path)) for file in main}
        files = [
            file
            for file in files
            if file in main or (file not in headers and tuple(words_in(file.path)) in named_alike)
        ]
    guess.entries.append(_entry(census, files, outdated))
    if others and (joined := _second_table(census, main, others[0], headers, guess)):
        guess.entries.append(joined)
    elif not others and census.surveyor.needs_labels and not census.format:
        _doubt_paths(census, files, headers, guess)
    return guess


def _split(census: Census, files: Sequence[Part]) -> bool:
    return NO_SPLIT not in splits_by_name([file.name for file in files], census.config.source.splits, True).values()


def _table_files(census: Census) -> tuple[list[Part], set[str]]:
    """The table's files, and the paths of those that it no longer holds."""
    listing, encoding = census.listing, census.config.source.encoding
    outdated = not_in_present_state(listing)
    present = [file for file in listing.files if file.path not in outdated]
    if listing.single:
        return present, outdated
    kinds = {file: sniff_file(listing.folder, file, encoding) for file in present if kind_of(file.path) != "note"}
    if not set(kinds.values()) & set(TABLE_KINDS):
        kinds = {file: "delimited" if kind == "text" else kind for file, kind in kinds.items()}
    tables = {file: kind for file, kind in kinds.items() if kind in TABLE_KINDS}
    # A file whose name and content agree on a format that is for data alone goes before one that is often a note.
    certain = any(
        TABLE_FORMATS[k].named.search(f.path) and not (TABLE_FORMATS[k].often_aside or is_answers(f.path))
        for f, k in tables.items()
    )
    weights: Counter[str] = Counter()
    for file, kind in tables.items():
        weights[kind] += 0 if certain and TABLE_FORMATS[kind].often_aside else file.size
    chosen = max(TABLE_KINDS, key=weights.__getitem__)
    extensions = {extension_of(file.path) for file, kind in tables.items() if kind == chosen}
    files = [
        file
        for file, kind in kinds.items()
        if kind == chosen
        or (
            TABLE_FORMATS[chosen].named.search(file.path)
            and not (chosen == "json_array" and kind in ("document", "json_lines"))
        )
        or (
            chosen == "aligned" and kind == "text" and extension_of(file.path) in extensions
        )  # Few rows do not show it.
    ]
    if not files:
        raise DataError(f"{listing.location} holds no table, with files such as {present[0].name}.")
    return [file for file in files if not is_answers(file.path)] or files, outdated


def _entry(census: Census, files: Sequence[Part], outdated: set[str], wide: bool = True) -> Entry:
    paths = [file.name for file in files]
    own = {*paths, *outdated}
    others = [path for path in census.probes(census.groups) if path not in own and not is_answers(path)]
    splits = census.splits_of(files)
    return Entry.of("table", cover_tables("table", splits, others, wide, census.config.source.splits is not False))


def _headers(census: Census, files: Sequence[Part]) -> _Headers:
    """The columns of one file of each name, the largest first. A file whose header is in doubt has none."""
    by_name = {tuple(words_in(file.path)): file for file in sorted(files, key=lambda file: file.size)}
    headers = {}
    for file in sorted(by_name.values(), key=lambda file: -file.size)[:_COMPARED] if len(by_name) > 1 else ():
        try:
            frame = first_rows(census, Entry.of("table", "*"), file)
        except ConfigError:
            frame = None
        except DataError:
            continue
        if frame is None and file.size < 3:
            continue
        headers[file] = list(frame.columns) if frame else []
    return headers if any(headers.values()) else {}


def _by_columns(headers: _Headers, label: str) -> list[list[Part]]:
    """The files, by the tables that they belong to. One table's files share most of their columns."""
    tables: list[list[Part]] = []
    labels = {name.strip().casefold() for name in (label, *label.split(","))}
    for file, names in headers.items():
        own = {name.casefold() for name in names}
        for table in tables:
            theirs = {name.casefold() for name in headers[table[0]]}
            only_keys = len(own - theirs) == 1 and len(theirs - own) > 1 and OF_LABELS.search(file.path)
            lacks_label = own and own < theirs and (len(theirs - own) == 1 or theirs - own <= labels)
            if lacks_label or (len(own & theirs) > len(own | theirs) / 2 and not only_keys):
                table.append(file)
                break
        else:
            tables.append([file])
    return tables


def _second_table(
    census: Census, main: list[Part], second: list[Part], headers: _Headers, guess: Guess
) -> Entry | None:
    """The entry that joins a table of labels to the rows. It is proven if `--label` names one of its own columns."""
    ours, theirs = headers[main[0]], headers[second[0]]
    shared, own = [name for name in theirs if name in ours], [name for name in theirs if name not in ours]
    label = column_named(census.surveyor.label, own)
    if not own or not (label or (len(own) == 1 and (shared or OF_LABELS.search(second[0].path)))):
        return None
    entry = _entry(census, second, set(), wide=False)
    splits = [set(splits_by_name([file.name for file in some], None, False).values()) for some in (main, second)]
    by_split = ["split"] if NO_SPLIT not in splits[0] | splits[1] and census.config.source.splits is not False else []
    has_label = any(name.lower() == "label" for name in ours)
    guess.label = label or census.surveyor.label or (None if has_label else own[0])
    if not (label and shared and len(own) == 1):
        keys = f"on {some_of(shared, 10)}" if shared else "line by line"
        guess.doubts.append(
            f"{second[0].name} has other columns than {main[0].name}. The draft joins the two {keys}, and takes "
            f"{guess.label or 'label'} as the label."
        )
    return entry if shared else entry.changed(on=[*by_split, "line"])


def _doubt_paths(census: Census, files: Sequence[Part], headers: _Headers, guess: Guess) -> None:
    """Where no column is the label, the names of the files or of their folders may be."""
    paths, label = [file.name for file in files], census.surveyor.label
    splits = census.splits_of(files)
    by_folder: dict[str, set[int]] = {}
    for path, split in splits.items():
        by_folder.setdefault(folder_of(path), set()).update({split} - {NO_SPLIT})
    subsets = sorted(folder for folder, own in by_folder.items() if len(own) > 1)
    if len({tuple(words_in(folder)) for folder in subsets}) > 1:
        guess.doubts.append(
            f"The folders {some_of(subsets)} each have their own splits, as the subsets of a dataset do. The draft "
            "reads them as one. To read only one, give that folder as the source."
        )
    has_label = label is not None or any(name.lower() == "label" for names in headers.values() for name in names)
    if guess.doubts or has_label or not headers:
        return
    tree = read_tree({folder_of(path) for path in paths}, census.config.source.splits)
    if count_wordings(tree.classes) > 1 and not any("=" in name for name in tree.classes):
        patterns = set()
        for path in paths:
            place = tree.places[folder_of(path)]
            stem = "{split}" if place.split != splits[path] else "*"
            patterns.add(f"{spell_class_folder(folder_of(path), place)}{stem}.{extension_of(path)}")
        found: tuple[list[str], list[str]] | None = sorted(patterns), sorted(tree.classes)
    else:
        found = telling_part(paths)
    if found:
        guess.entries[0] = Entry.of("table", found[0])
        guess.doubts.append(
            f"No column is the label, and the paths may hold it: {some_of(found[1])}. The draft takes them so. "
            "If a column is the label, name it with --label."
        )
