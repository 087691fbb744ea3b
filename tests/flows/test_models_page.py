"""The page of a dataset's models, and the ways to it. The runs are written by hand, so nothing is trained."""

import subprocess
import sys

import pytest
from support.data import write

from shardmill.evaluation import run_history
from shardmill.evaluation.new_records import NewRecordsCheck
from shardmill.evaluation.promotion import verdict_section
from shardmill.schema.notice import Notice
from shardmill.storage.runs import Run, Verdict
from shardmill.storage.store import Store

INGESTS = """
import shardmill, sys
for _ in range(3):
    shardmill.flows.ingest(shardmill.Config(store=sys.argv[1], source={"uri": "quiet.csv"}, ingest={"workers": 1}))
"""


def add_run(dataset, version, number):
    run = Run(
        run=f"{dataset.name}-v{version}-{number:08x}",
        dataset=dataset.name,
        version=version,
        finished=f"2025-01-{number:02d}T00:00:00+00:00",
        model="table",
        seed=0,
        device="CPU",
        epochs=1,
        best_epoch=1,
        seconds=1.0,
        input_wait=0.0,
        metrics={"test": {"accuracy": 0.75}},
        history=(),
        libraries={},
        notes=(),
        files=(),
        metric="accuracy",
        trained_since=version,
    )
    dataset.run_folder(run.run).write("run.json", run.to_bytes())
    return run


def test_runs_of_one_version_with_one_score_do_not_hide_each_other_in_the_plot(tmp_path, monkeypatch):
    dataset, canvases = Store(str(tmp_path)).dataset("d"), []
    runs = [add_run(dataset, version, number) for number, version in enumerate([1, 2, 2], 1)]
    dataset.promote(runs[1].run, None, "promoted by hand")
    monkeypatch.setattr(run_history, "png", lambda canvas, caption: canvases.append(canvas))
    run_history.history_sections(dataset, lambda location: None)
    marks = {drawn.get_label(): drawn for drawn in canvases[0].axes[0].collections}
    assert marks["in use"].get_offsets().tolist() == [[1.875, 0.75]]
    assert marks["not judged"].get_offsets().tolist() == [[2.125, 0.75], [1, 0.75]]
    assert marks["in use"].zorder > marks["not judged"].zorder


def test_a_refusal_does_not_read_as_if_the_model_in_use_had_gone(tmp_path):
    run = add_run(Store(str(tmp_path)).dataset("d"), 2, 2)
    verdict = Verdict.model_construct(run=run.run, promoted=False, against="d-v1-00000001", reason="Worse.", scores={})
    assert verdict_section(verdict, run).blocks[-1].text == "The model that stayed in use: d-v1-00000001."


def test_a_run_that_is_promoted_by_hand_keeps_its_refusal_and_its_checks(mill, tmp_path):
    mill.ingest(write(tmp_path / "t.csv", "x,label\n" + "1,a\n" * 50 + "2,b\n"))
    dataset, manifest = Store(mill.store).version("d")
    dataset.folder.write("audits/a.html", b"a page")
    run = add_run(dataset, 1, 1).run
    verdict = Verdict(run=run, against=None, promoted=False, reason="Too low.", metric="f1", settings={}, scores={})
    dataset.run_folder(run).write("verdict.json", verdict.to_bytes())
    drift = Notice(code="feature_drift", message="Drift in the features.")
    NewRecordsCheck(since=1, records=1200, suspects=3, report="audits/a.html", warnings=(drift,)).keep(dataset, run)
    dataset.promote(run, None, "promoted by hand")
    sections = {one.title: one.blocks for one in run_history.history_sections(dataset, lambda location: location)}
    assert sections["Why"][0].cells == [[run, "promoted by hand. The verdict was: not promoted. Too low."]]
    check, *warnings = (finding for _, finding in sections["Checks and warnings"][0].rows)
    assert check.text == "New records since version 1: 1,200. Suspect labels among them: 3."
    assert check.url == dataset.folder.url("audits/a.html")
    assert manifest.warnings
    assert warnings == [f"Warning: {notice.message}" for notice in (*manifest.warnings, drift)]


@pytest.mark.slow
def test_a_version_that_is_too_small_to_train_on_does_not_end_a_wait(api, mill, tmp_path):
    """An alert would else say that nothing waits any more."""
    rows = "x,label\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(40))
    mill.ingest(write(tmp_path / "t.csv", rows))
    dataset = Store(mill.store).dataset("d")
    run = add_run(dataset, 1, 1).run
    verdict = Verdict(run=run, against=None, promoted=False, waits=True, reason="", metric="f1", settings={}, scores={})
    dataset.run_folder(run).write("verdict.json", verdict.to_bytes())
    mill.cli(
        "retrain", write(tmp_path / "t.csv", rows + "20.5,a\n"), "--name", "d", "--set", "retrain.min_new_records=9"
    )
    (check,) = api.named("retrain d@2: not trained")
    assert check["state"]["message"].startswith("A model waits for you. Published d@2")


@pytest.mark.slow
def test_runs_that_train_nothing_bring_the_page_up_to_date_and_lead_to_it(api, mill, tmp_path):
    """Prefect's menu has no entry for artifacts, and its list of runs goes back a week."""
    write(tmp_path / "quiet.csv", "x,label\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(20)))
    dataset = Store(mill.store).dataset("quiet")
    in_use = add_run(dataset, 1, 1).run
    dataset.promote(in_use, None, "promoted by hand")
    dataset.run_folder("quiet-v1-0000000c").write("config.json", b"{}")  # A run that was cancelled.
    subprocess.run([sys.executable, "-c", INGESTS, mill.store], check=True)

    (published,), (check,) = api.named("ingest quiet@1"), api.named("ingest quiet: nothing new")
    (models,), (summary,), (checked,) = (api.pages(f"quiet-{page}") for page in ("models", "summary", "check"))
    assert (models["flow_run_id"], checked["flow_run_id"]) == (published["id"], check["id"])
    assert f"## In use: {in_use}" in models["data"]
    assert "Runs: 1," in models["description"]
    assert checked["description"] == f"In use: {in_use}"
    for page in (summary, checked):
        assert "[All models of quiet](/v2/artifacts/key/quiet-models)" in page["data"]


@pytest.mark.slow
def test_the_page_does_not_link_a_run_that_gc_has_freed(api, mill, tmp_path):
    mill.cli("ingest", write(tmp_path / "swept.csv", "x,label\n1,a\n2,b\n"), "--direct")
    dataset = Store(mill.store).dataset("swept")
    freed, kept = (add_run(dataset, 1, number).run for number in (1, 2))
    NewRecordsCheck(since=1, records=1, suspects=0, report="audits/a.html", warnings=()).keep(dataset, freed)
    mill.cli("promote", kept)
    mill.cli("gc", "--keep", 1)
    assert [freed in page["data"] for page in api.pages("swept-models")] == [False, True]
    assert not dataset.run_folder(freed).names()
