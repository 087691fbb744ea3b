import numpy as np
import pytest
from support.data import write
from support.tables import read_table

from shardmill.sources.encodings import as_text, decode_text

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
