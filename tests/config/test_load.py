import pytest

from shardmill.config.load import load_config
from shardmill.errors import ConfigError


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("source.label=1.50", "1.50"),
        ("source.label=true", "true"),
        ("source.label=none", None),
        ("source.header=false", False),
        ("source.delimiter=tab", "\t"),
        ("source.exclude=none", ["none"]),
        ("source.exclude=*.xml, raw", ["*.xml", "raw"]),
        ("source.shape=28,28", [28, 28]),
        ("source.types={age='int'}", {"age": "int"}),
        ("source.decimal=,", ","),
        ("split.test=0.25", 0.25),
        ("train.augment=crop,flip", ["crop", "flip"]),
        ("train.class_weights=balanced", "balanced"),
        ("train.class_weights={a=2}", {"a": 2}),
        ("train.epochs=null", None),
    ],
)
def test_a_typed_value_is_read_as_its_setting_needs(assignment, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    section, key = assignment.partition("=")[0].split(".")
    assert getattr(getattr(load_config(None, {}, [assignment]), section), key) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("label", ["espèce", "é", "Größe (€)", "año", "naïve – “x”"])
def test_a_file_is_read_in_any_usual_encoding(tmp_path, encoding, label):
    (tmp_path / "c.toml").write_bytes(f'[source]\r\nlabel = "{label}"\r\n'.encode(encoding))
    assert load_config(str(tmp_path / "c.toml"), {}).source.label == label


@pytest.mark.parametrize("label", ["種類", "вид", "à", "🌸", "Ã"])
def test_utf_8_is_never_taken_for_another_encoding(tmp_path, label):
    (tmp_path / "c.toml").write_bytes(f'source.label="{label}"'.encode())
    assert load_config(str(tmp_path / "c.toml"), {}).source.label == label


def test_a_misspelt_key_is_named_with_the_nearest(tmp_path):
    (tmp_path / "c.toml").write_text("[train]\nepoch = 3\n")
    with pytest.raises(ConfigError, match=r"no setting train.epoch\. Did you mean train.epochs"):
        load_config(str(tmp_path / "c.toml"), {})
