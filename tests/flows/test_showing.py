"""The parts of the dashboard that need no server."""

import threading

import pytest
from support.data import write_photos

from shardmill.errors import TransientError
from shardmill.orchestration.background import Lane
from shardmill.orchestration.dashboard import page_key
from shardmill.reports.markdown import PageLink, render_location, render_markdown
from shardmill.reports.sections import Section, Table, Text
from shardmill.schema.settings import Config


def test_each_name_has_keys_of_its_own_and_a_plain_name_is_its_key():
    names = (
        "花",
        "猫",
        "café",
        "cafè",
        "Sales-eu",
        "sales_eu",
        "sales eu",
        "sales.eu",
        "sales--eu",
        "sales-eu-",
        "sales-eu",
    )
    keys = [page_key(name, "metrics") for name in names]
    assert (len(set(keys)), keys[-1]) == (len(names), "sales-eu-metrics")
    assert all(key.replace("-", "").isalnum() and key.isascii() for key in keys)


def test_a_wide_table_is_cut_into_several_that_lose_no_cell():
    header = ["name", *(f"column{number:02d}" for number in range(20))]
    page = render_markdown([Section("Wide", [Table(header, [["first", *range(20)]])])])
    tables = [[line.strip("| ").split(" | ") for line in part.strip().splitlines()] for part in page.split("\n\n")[1:]]
    assert len(tables) > 1
    assert {(table[0][0], table[2][0]) for table in tables} == {("name", "first")}
    assert [cell for table in tables for cell in table[0][1:]] == header[1:]
    assert [cell for table in tables for cell in table[2][1:]] == [str(number) for number in range(20)]


def test_a_long_word_can_break_and_a_location_stays_as_it_is():
    path = "/data/" + "x" * 70 + "/a_b.html"
    cell = render_markdown([Section("", [Table(["path"], [[path]])])]).split("\n")[4].strip("| ")
    assert (cell.replace("\u200b", "").replace("\\", ""), max(map(len, cell.split("\u200b")))) == (path, 24)
    assert render_location(PageLink("[R]", "/r"), f"{path}\n# b") == f"**[\\[R\\]](/r)**\n\n    {path}\n    # b"


def test_a_path_in_a_paragraph_has_no_invisible_character():
    path = "s3://bucket/" + "x" * 70 + "/a_b.csv"
    page = render_markdown([Section("T", [Text(f"All are listed in {path}. Or in s3://short/one")])])
    assert page == f"## T\n\nAll are listed in\n\n    {path}\n\nOr in s3:<!---->//short/one"


def test_a_lane_keeps_its_order_goes_on_after_a_failure_and_stops_waiting_for_a_call_that_hangs():
    def fail():
        raise TransientError("busy")

    lane, made, released = Lane(patience=100), [], threading.Event()
    for call in (lambda: made.append(1), fail, lambda: made.append(2)):
        lane.send("a page", call)
    assert (lane.wait(), made) == (True, [1, 2])
    hasty = Lane(patience=0.01)
    hasty.send("a page", released.wait)
    assert not hasty.wait()
    released.set()


def test_defaults_that_a_released_form_sends_back_make_no_photo_be_read_again(mill, tmp_path, in_process, monkeypatch):
    source = write_photos(tmp_path / "p", range(5))
    mill.ingest(source)
    monkeypatch.setattr("shardmill.ingest.read.scan.EncodeJob", lambda **job: pytest.fail("read again"))
    assert not mill.ingest(source, limits__megapixels=200.0, limits__expansion=200, shards__target_mb=64)["changed"]
    assert repr(Config.model_validate(Config().model_dump(mode="json"))) == repr(Config())


@pytest.mark.slow
def test_prefects_random_names_are_told_from_typed_ones():
    from prefect.utilities.names import generate_slug

    from shardmill.orchestration.run_names import is_random

    assert all(is_random(generate_slug(2)) for _ in range(2000))
    assert is_random("Awesome-Eagle")
    assert not any(map(is_random, ["my-trial", "more epochs", "first-try", "otter", "Small batches"]))
