"""What a report shows, and that it can be read on a phone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.data import write
from support.predictions import classified
from support.prefect import browser_page

from shardmill.reports.html import led_by, render_html
from shardmill.reports.markdown import render_markdown
from shardmill.reports.sections import HeatMap, Section, Table, Text
from shardmill.schema.recipe import Entry, Recipe
from shardmill.storage.store import Store
from shardmill.targets.class_report import class_sections
from shardmill.targets.decisions import Decision
from shardmill.targets.probability_report import probability_sections
from shardmill.versions.report import dataset_sections

CLASSES = ["向日葵", "a class whose name goes on and on <b>, type A", "a class whose name goes on and on <b>, type B"]


def class_report():
    chances = np.array([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.1, 0.6, 0.3], [0.1, 0.2, 0.7]], np.float32)
    predictions = classified(np.array([0, 1, 2, 2]), chances)
    return [*class_sections(predictions, CLASSES, "test"), *probability_sections(predictions, CLASSES, Decision())]


def sections_of(mill, tmp_path, text, **settings):
    mill.ingest(write(tmp_path / "t.csv", text), **settings)
    return {section.title: section.blocks for section in dataset_sections(*Store(mill.store).version("d"))}


def test_each_split_has_a_histogram_of_each_number_and_text_has_no_mean(mill, tmp_path):
    splits = {"train": [0, 0, 0, 1, 2, 2], "validation": [1, 1], "test": [3, 3, 2]}
    rows = "".join(
        f"{x},note {split} {at},{split},{'ab'[at % 2]}\n" for split in splits for at, x in enumerate(splits[split])
    )
    sections = sections_of(mill, tmp_path, f"x,note,split,label\n{rows}broken\n", quality__max_rejected=0.5)
    ((name, *cells, span),) = sections["Numbers by split"][1].rows
    assert (name, span) == ("x", "0 to 3")
    assert [cell.counts for cell in cells] == [[3, 1, 2, 0], [0, 2, 0, 0], [0, 0, 1, 2]]
    _, note = sections["Features"][0].rows
    assert (note[3].startswith("11 to 17 bytes long"), note[4]) == (True, None)
    assert next(iter(sections)) == "Warnings"
    assert "Rejected items: 1" in sections["Warnings"][-1].text


def test_a_histogram_samples_all_of_a_large_split_whatever_its_values(mill, tmp_path):
    rows = "".join(f"{n},{(-1) ** n * 1.7e308},,{n % 2 + 0.5}\n" for n in range(5000))
    sections = sections_of(
        mill, tmp_path, f"x,huge,empty,label\n{rows}", shards__target_mb=0.05, source__task="regression"
    )
    by_name = {row[0]: row[1].counts for row in sections["Numbers by split"][1].rows}
    assert (sum(by_name["x"]), by_name.keys()) == (2000, {"label", "x", "huge"})
    assert 80 < min(by_name["x"]) <= max(by_name["x"]) < 170  # 125 each, but for chance.
    assert by_name["huge"][0] + by_name["huge"][-1] == 2000


def test_samples_say_how_many_columns_they_leave_out(mill, tmp_path):
    header, row = ",".join(f"c{n}" for n in range(100)), "1," * 100
    (table,) = sections_of(mill, tmp_path, f"{header},label\n{row}a\n{row}b\n")["Samples"]
    assert table.header[-1] == f"and {100 - (len(table.header) - 2)} more"


def test_a_verdict_goes_after_the_warnings_and_replaces_the_last_one():
    page = render_html("t", [Section("Warnings", [Text("mind", warning=True)]), Section("Run", [Text("score")])])
    for verdict in ("refused", "promoted"):
        page = led_by(page, Section("Verdict", [Text(verdict)]))
    assert page.index(b"mind") < page.index(b"promoted") < page.index(b"score")
    assert b"refused" not in page


def test_a_picture_numbers_the_names_that_it_cannot_draw_and_has_a_key():
    assert "1: 向日葵 · 2: a class whose name goes on and on" in render_markdown(class_report()[:1])


def test_classes_that_are_digits_head_the_confusion_matrix_themselves():
    matrix = HeatMap(b"", "Confusion matrix", ["0", "1"], [[2, 0], [0, 2]], [[1, 0], [0, 1]])
    page = render_html("t", [Section("Confusion", [matrix])]).decode()
    assert '<th title="0">0</th><th title="1">1</th>' in page
    assert "<tr><th>0</th>" in page


@pytest.mark.slow
def test_a_report_can_be_read_on_a_phone(tmp_path, needs):
    needs(shutil.which("chromium"), "Chromium")
    wide = Section("Wide", [Table([f"column_{n}" for n in range(7)], [range(7)])])
    report = Path(write(tmp_path / "report.html", render_html("t", [wide, *class_report()])))
    with browser_page() as page:
        page.goto(report.as_uri())
        hint = page.get_by_text("More columns").first
        hint.wait_for(state="hidden")
        page.set_viewport_size({"width": 375, "height": 700})
        hint.wait_for(state="visible")
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        scales = page.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")
        assert (len(scales), min(scales) > 0.9) == (4, True)
        rows = [row.split("\t") for row in page.locator(".heat tr").all_inner_texts()[1:]]
    assert rows == [
        [f"1 {CLASSES[0]}", "1", "", ""],
        [f"2 {CLASSES[1]}", "", "1", ""],
        [f"3 {CLASSES[2]}", "", "1", "1"],
    ]


def test_a_report_shows_the_recipe_and_its_change_as_text(mill, tmp_path):
    mill.ingest(write(tmp_path / "t.csv", "a,label\n1,x\n2,y\n"))
    dataset, manifest = Store(mill.store).version("d")
    recipe = Recipe(read=(Entry.of("table", "<b>```*.csv"),))
    notes = ("The recipe changes:\n- old\n+ <i>",)
    sections = dataset_sections(dataset, manifest.model_copy(update={"recipe": recipe, "notes": notes}))
    page, markdown = render_html("", sections).decode(), render_markdown(sections)
    assert "[[source.read]]\nfiles = &#34;&lt;b&gt;```*.csv&#34;\n" in page
    assert ">- old\n+ &lt;i&gt;</pre>" in page
    assert '## Recipe\n\n    [source]\n    \n    [[source.read]]\n    files = "<b>```*.csv"\n' in markdown
    assert "The recipe changes:\n\n    - old\n    + <i>\n" in markdown
