"""The few lines that a command prints in place of its JSON."""

import shlex
from typing import Any

from shardmill.cli.text import table
from shardmill.reports.sections import shortened

Result = dict[str, Any]
_WARNING = "Warning: "


def warnings(*results: Result | None) -> list[str]:
    """The warnings of some results, each once. They go last, where they are seen."""
    notices = (notice for result in filter(None, results) for notice in result.get("warnings", ()))
    return list(dict.fromkeys(_WARNING + notice["message"] for notice in notices))


def with_hint(lines: list[str], hint: str) -> list[str]:
    """A summary with one more line, which goes before its warnings."""
    return sorted([*lines, hint], key=lambda line: line.startswith(_WARNING))


def version(result: Result) -> list[str]:
    """A version, as `ingest` prints it."""
    return _version(result) + recipe_change(result) + warnings(result)


def recipe(result: Result) -> list[str]:
    """The recipe as TOML, ready to paste."""
    from shardmill.schema.recipe import Recipe

    if not result.get("recipe"):
        return []
    return ["", *Recipe(read=result["recipe"], label=result.get("label"), id=result.get("id")).as_toml().split("\n")]


def _recipe_in_brief(result: Result) -> list[str]:
    """A line for each entry, and one each for the label and the id."""
    lines: list[str] = []
    for entry in result.get("recipe") or ():
        files = entry.get("files") or f"the files in the column {entry.get('name', entry['as'])}"
        named = f", named {entry['name']}" if "name" in entry and "files" in entry else ""
        patterns = shortened(files if isinstance(files, str) else ", ".join(files), 70)
        cut = f", cut as {entry['line']!r}" if "line" in entry else ""
        lines.append(f"  {'' if lines else 'Recipe':<11}{patterns} as {entry['as']}{named}{cut}")
    lines += [f"  Label      {result['label']}"] if result.get("label") not in (None, "label") else []
    return lines + ([f"  Id         {result['id']}"] if result.get("id") else [])


def recipe_change(result: Result) -> list[str]:
    """The note in which `--guess-again` says how the recipe differs."""
    notes = (note for note in result.get("notes", ()) if note.startswith("The recipe"))
    return [line for note in notes for line in note.split("\n")]


def contents(result: Result, after_counts: str = "") -> list[str]:
    """The lines on the records, the task and the classes of a version, or of a plan for one."""
    splits = ", ".join(f"{name} {split['records']:,}" for name, split in result["splits"].items())
    classes = result["classes"]
    return [
        f"  Records    {splits}{after_counts}",
        f"  Task       {result['task'] or 'none: there are no labels'}",
        *([f"  Classes    {len(classes):,}: {shortened(', '.join(classes), 90)}"] if classes else []),
    ]


def left_out(result: Result) -> list[str]:
    """The counts of what gave no record, and the first rejects."""
    rejected = result["rejected"]
    return [
        f"  Left out   {rejected['count']:,} rejected, {result['skipped']:,} skipped, {result['dropped']:,} dropped",
        *(f"             {example['source']}: {example['reason']}" for example in rejected["examples"][:3]),
    ]


def _version(result: Result) -> list[str]:
    if result["version"] is None:
        return [f"{result['dataset']}: the source is still arriving."]
    state = {
        None: "",
        True: f": published, {result.get('converted', 0):,} records converted",
        False: ": nothing changed",
    }
    shards = sum(len(split["shards"]) for split in result["splits"].values())
    lines = [
        f"{result['dataset']}@{result['version']}{state[result.get('changed')]}",
        f"  Source     {result['source']} ({result['format']})",
        *(_recipe_in_brief(result) if result.get("changed") and result["version"] == 1 else []),
        *contents(result, f", in {shards:,} shards"),
        *(f"  Accepted   {change}" for change in result["accepted"]),
    ]
    rejected = result["rejected"]
    lines += left_out(result) if rejected["count"] or result["skipped"] or result["dropped"] else []
    lines += [f"  Rejects    {rejected['file']}"] if rejected["file"] else []
    return [*lines, *rejected_annotations(result), *corrections(result), f"  Report     {result['report']}"]


def corrections(result: Result) -> list[str]:
    """What the user's corrections do to a version."""
    made = result["corrections"]
    if not (made["relabelled"] or made["excluded"] or made["unmatched"]["count"]):
        return []
    lines = [f"  Corrected  {made['relabelled']:,} relabelled, {made['excluded']:,} excluded"]
    lines += [f"  Listed in  {made['file']}"] if made.get("file") else []
    return lines + ([f"  Unmatched  {made['unmatched']['file']}"] if made["unmatched"].get("file") else [])


def rejected_annotations(result: Result) -> list[str]:
    """The boxes and pixels that a version leaves out of the items that it stores."""
    rejected = result["rejected_annotations"]
    lines = [f"  Left out   {rejected['count']:,} bad annotations"] if rejected["count"] else []
    lines += [f"             {example['source']}: {example['reason']}" for example in rejected["examples"][:3]]
    return lines + ([f"  Listed in  {rejected['file']}"] if rejected.get("file") else [])


def _number(score: float | None) -> str:
    return "not measured" if score is None else f"{score:.4g}"


def _score(result: Result, in_full: bool = False) -> str:
    """A run's score by the metric that it went by."""
    metrics = result["metrics"]
    split = next((split for split in ("test", "validation") if split in metrics), None)
    if split is None:
        return "not measured"
    metric = result["metric"]
    text = f"{split} {metric} {_number(metrics[split][metric])}"
    if split in result["too_few"]:
        return f"{text}, on {result['scored'][split]['records']:,} records: too few to tell"
    if not in_full:
        return text
    if interval := result["intervals"].get(split, {}).get(metric):
        text += f", 95% interval {' to '.join(map(_number, interval))}"
    return f"{text} (a constant guess scores {_number(metrics['baseline'][metric])})"


def run(result: Result) -> list[str]:
    """A run, as `train` prints it."""
    return _inherited(result) + _run(result) + warnings(result)


def _inherited(result: Result) -> list[str]:
    from shardmill.config.tuned import InheritedSettings

    return [str(InheritedSettings(**result["inherited"]))] if result.get("inherited") else []


def _run(result: Result) -> list[str]:
    from shardmill.config.tuned import assignment

    settings = [assignment(*setting) for setting in result["settings"].items()]
    leading = [
        one["column"]
        for one in result["importance"][:5]
        if one["score"] > max(0, result["importance"][0]["score"] / 20)
    ]
    return [
        f"Run {result['run']}" + (", now the model in use" if result["promoted"] else ""),
        f"  Trained    {result['architecture']} on the {result['device']}"
        + f", {result['epochs']} epochs" * bool(result["epochs"]),
        *(f"  {'' if at else 'Settings':<11}{line}" for at, line in enumerate(settings or ["the defaults"])),
        f"  Result     {_score(result, in_full=True)}",
        *([f"  Threshold  {result['threshold']:g}, for {result['positive_class']}"] if result["threshold"] else []),
        *([f"  Driven by  {', '.join(leading)}"] if leading else []),
        f"  Model      {result['model']}",
        f"  Report     {result['report']}",
    ]


def both(result: Result) -> list[str]:
    """An ingest and the run after it, with the verdict if there is one."""
    lines = (
        _version(result["ingest"])
        + recipe_change(result["ingest"])
        + _inherited(result)
        + (_run(result["train"]) if result["train"] else [])
    )
    if "reason" in result:
        outcome = (
            "Nothing to train." if result["train"] is None else "Promoted." if result["promoted"] else "Not promoted."
        )
        outcome = "Not promoted: it waits for you." if result["waits"] else outcome
        lines.append(f"{outcome} {result['reason']}")
    if (new := result.get("audit")) and new["suspect_labels"]:
        lines += [f"Of {new['new_records']:,} new records, {new['counts']['suspect_labels']:,} have suspect labels:"]
        lines += [*_suspects(new), f"  Page       {new['report']}", f"  CSV        {new['csv']}"]
    return lines + warnings(result["ingest"], result["train"], result.get("verdict"), new)


def tune(result: Result) -> list[str]:
    """The trials, the winner's run, and its verdict."""
    from shardmill.tuning.trials import remarks, trials_table

    trials = trials_table(result)
    outcome = "Not promoted: it waits for you." if result["waits"] else "Not promoted."
    outcome = ("Promoted." if result["verdict"] else "Nothing to change.") if result["promoted"] else outcome
    return [
        *table(trials.header, trials.rows),
        *remarks(result),
        "",
        *_run(result["train"]),
        f"{outcome} {result['reason']}",
        *([] if result["promoted"] or result["verdict"] else [f"To use it, run `shardmill promote {result['run']}`."]),
        *warnings(result["train"], result["verdict"]),
    ]


def _suspects(result: Result) -> list[str]:
    first = result["suspect_labels"][:5]
    return [f"             {one['source']}: {one['label']}, but looks like {one['suggested']}" for one in first]


def audit(result: Result) -> list[str]:
    """What `audit` found, with the first few of each kind."""

    def found(kind: str, what: str) -> str:
        count = result["counts"][kind]
        return f"{count:,} {what}" if count or result["checks"][kind]["done"] else "not checked"

    across = f"groups of near-duplicates, {result['counts']['across_splits']:,} across splits"
    return [
        f"{result['dataset']}@{result['version']}: audited {result['records']:,} records",
        f"  Labels     {found('suspect_labels', 'suspect')}",
        *_suspects(result),
        f"  Copies     {found('near_duplicates', across)}",
        *(f"             {shortened(', '.join(group['sources']), 100)}" for group in result["near_duplicates"][:3]),
        f"  Outliers   {found('outliers', 'unlike the rest')}",
        *(f"             {outlier['source']}" for outlier in result["outliers"][:3]),
        f"  Page       {result['report']}",
        f"  CSV        {result['csv']}",
        *warnings(result),
    ]


def store(result: Result) -> list[str]:
    """The datasets of a store."""
    if not result["datasets"]:
        return [f"{result['store']} holds no dataset. Make one with `shardmill ingest SOURCE`."]
    keys = ("dataset", "version", "kind", "records", "promoted")
    return table([*keys[:-1], "model in use"], ([dataset[key] for key in keys] for dataset in result["datasets"]))


def dataset(result: Result) -> list[str]:
    """A version, with its dataset's runs."""
    features = ", ".join(f"{name} ({kind})" for name, kind in result["features"].items())
    lines = [*_version(result), f"  Features   {shortened(features, 300)}"]
    lines.append(f"  Versions   {len(result['versions']):,}, the latest being {result['versions'][-1]}")
    if promoted := result["promoted"]:
        lines.append(
            f"  In use     {promoted['run']}, trained on version {promoted['version']}, from {promoted['source']}"
        )
    return lines + (["", *_runs(result["runs"])] if result["runs"] else []) + recipe(result) + warnings(result)


def _runs(runs: list[Result]) -> list[str]:
    """Runs side by side. Of the settings that were chosen for each, those that all share are left out."""
    from shardmill.config.tuned import assignments

    def validation(found: Result) -> str:
        scores = found["metrics"].get("validation")
        return f"{found['metric']} {_number(scores[found['metric']])}" if scores else "not measured"

    def differing(settings: dict[str, Any]) -> str:
        shared = {key for key in settings if all(other["settings"].get(key) == settings[key] for other in runs)}
        return assignments({key: value for key, value in settings.items() if key not in shared})

    rows = [
        [
            found["run"],
            found["version"],
            found["architecture"],
            found["epochs"],
            found["seed"],
            found["device"],
            next(f"{name} {found['libraries'][name]}" for name in ("tensorflow", "jax") if name in found["libraries"]),
            validation(found),
            _score(found),
            differing(found["settings"]),
        ]
        for found in runs
    ]
    header = ["run", "version", "model", "epochs", "seed", "device", "back end", "validation", "result"]
    return table([*header, "settings that differ" if any(row[-1] for row in rows) else ""], rows)


def difference(result: Result) -> list[str]:
    """What `diff` found."""
    kinds = ("added", "removed", "relabelled", "changed", "moved")
    lines = [f"{result['from']} to {result['to']}: " + ", ".join(f"{result[kind]:,} {kind}" for kind in kinds)]
    for kind in kinds:
        for example in result["examples"][kind][:5]:
            label = f"{example['was']} to {example['label']}" if "was" in example else example["label"]
            lines.append(f"  {kind:<11}{example['source']} ({example['split']}{'' if label is None else f', {label}'})")
    lines.append("Splits: " + ", ".join(f"{name} {old:,} to {new:,}" for name, (old, new) in result["splits"].items()))
    lines += [f"Classes {kind}: {', '.join(names)}" for kind, names in result["classes"].items() if names]
    lines += [f"Schema: {change}" for change in result["schema"]]
    return lines + [
        f"Distribution of {d['feature']}: {d['detail']} (drift {d['score']:.2f})" for d in result["drift"][:5]
    ]


def sweeps(result: Result) -> list[str]:
    """What `gc` freed."""
    lines = []
    for sweep in result["datasets"]:
        if sweep["busy"]:
            lines.append(f"{sweep['dataset']} is being ingested, and is left alone.")
        lines += [
            f"{sweep['dataset']}: {kind} {', '.join(map(str, sweep[kind]))}"
            for kind in ("versions", "runs")
            if sweep[kind]
        ]
    verb = "Would free" if result["dry_run"] else "Freed"
    lines.append(f"{verb} {result['bytes'] / 1e6:,.1f} MB in {result['files']:,} files.")
    for sweep in (sweep for sweep in result["datasets"] if sweep["kept"]):
        lines.append(f"{sweep['dataset']} keeps {sum(kept['bytes'] for kept in sweep['kept']) / 1e6:,.1f} MB:")
        # A line that says 0.0 MB explains nothing.
        shown = [kept for kept in sweep["kept"] if kept["bytes"] >= 50_000] or sweep["kept"][:1]
        lines += [f"{kept['bytes'] / 1e6:>10,.1f} MB  {kept['reason']}" for kept in shown]
    return lines + [_WARNING + left for sweep in result["datasets"] for left in sweep["left"]]


def deployed(result: dict[str, Any]) -> list[str]:
    """The lines that say what was registered, and where the dashboard is."""
    lines = [f"Registered {', '.join(result['deployments'])}."] if "deployments" in result else []
    for pool, kind in result.get("workers", {}).items():
        lines.append(f"Start a worker with: prefect worker start --pool {shlex.quote(pool)} --type {kind}")
    return [*lines, f"The dashboard is at {result['dashboard']}"]
