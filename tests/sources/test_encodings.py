import numpy as np
import pytest
from support.data import write
from support.surveys import lay_out, read
from support.tables import read_table

from shardmill.errors import DataError
from shardmill.schema.settings import LimitSettings
from shardmill.sources.files.encodings import as_text, decode_text
from shardmill.sources.files.text_chunks import look_at_text
from shardmill.sources.parts import Part
from shardmill.storage.locations import open_folder

WESTERN = ["é", "Zürich", "£5;½\r\n", "town,n\nSão Paulo,1\n“Ålesund” – €,2\n", "a,b\n" * 3000 + "café\n"]
WORLD = ["a,b\n東京,😀\n", "text\tlabel\n" + "大阪の天気😊😀\t1\n" * 900]


@pytest.mark.parametrize("text", WESTERN)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_western_text_is_decoded_however_short(text, encoding):
    assert decode_text(text.encode(encoding), None) == text


@pytest.mark.parametrize("text", WESTERN[2:] + WORLD)
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_needs_no_mark(text, encoding):
    assert decode_text(text.encode(encoding), None) == text


def test_in_a_named_encoding_a_stray_byte_costs_its_row_alone(tmp_path):
    read = read_table(
        write(tmp_path / "t.csv", "town,n\nZürich,1\n".encode() + b"Caf\xe9,2\nOslo,3\n"), encoding="utf-8"
    )
    assert (read.column("town"), list(read.rejects)) == (["Zürich", "Oslo"], ["t.csv:3"])


@pytest.mark.parametrize("kind", ["u1", "i2", "i4", "f4"])
def test_an_array_of_numbers_is_no_text(kind):
    assert as_text(np.random.default_rng(0).uniform(0, 3000, 2000).astype(int).astype(kind).tobytes(), None) is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "town,n\nZürich,1\nCaf?,2\n"),
        ("t.jsonl", '{"town": "Москва"}\n{"town": "Caf?"}\n'),
        ("t.json", '[{"town": "東京"},\n{"town": "Caf?"}]'),
        ("t.txt", "It’s a fine day\nin the Caf? here\n"),
    ],
)
def test_a_stray_byte_does_not_garble_the_rest_of_a_file(tmp_path, name, text):
    with pytest.raises(DataError, match="source.encoding"):
        read_table(write(tmp_path / name, text.encode().replace(b"?", b"\xe9")))


RUSSIAN = "Сегодня хорошая погода и мы идём гулять"


def test_the_encoding_is_shown_for_texts_lines_joined_tables_and_later_files(tmp_path):
    old, table = RUSSIAN.encode("cp1251"), f"file,label\na.png,{RUSSIAN}\nb.png,x\n".encode("cp1251")
    texts = read(lay_out(tmp_path / "texts", files={"pos/a.txt": RUSSIAN, "neg/b.txt": old + b"!"}))
    assert "Read neg/b.txt as cp1251" in " ".join(texts.survey.notes)
    joined = read(lay_out(tmp_path / "photos", ["a.png", "b.png"], {"labels.csv": table}))
    assert "Read labels.csv as cp1251" in " ".join(joined.survey.notes)
    assert "source.encoding='cp1251'" in read_table(write(tmp_path / "lines.txt", old + b"\n" + old + b"!")).notes
    files = {"a.csv": "text,n\nplain,1\n", "b.csv": b"text,n\n" + old + b",2\n"}
    assert "Read b.csv as cp1251" in read_table(lay_out(tmp_path / "tables", files=files)).notes


@pytest.mark.parametrize("plain_rows", [500_000, 524_280, 1_100_000])
def test_a_table_whose_first_megabytes_are_ascii_gets_the_encoding_of_the_rest(tmp_path, plain_rows):
    text = "town,n\n" + "a,1\n" * plain_rows + f"{RUSSIAN},2\n" * 50 + "b,3\n" * 600_000
    write(tmp_path / "a.csv", text.encode("cp1251"))
    file = Part("a.csv", len(text), "")
    assert look_at_text(open_folder(str(tmp_path)), file, None, LimitSettings())[0].encoding == "cp1251"
