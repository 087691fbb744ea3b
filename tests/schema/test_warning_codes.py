import re
from pathlib import Path

from shardmill.schema.notice import Notice, WarningCode

ROOT = Path(__file__).parents[2]
FOLDERS = ("src", "flows", "tasks", "storage", "deployments")
SOURCE = "".join(file.read_text() for folder in FOLDERS for file in (ROOT / folder).rglob("*.py"))


def test_a_code_is_stored_and_printed_as_its_plain_text():
    notice = Notice(code=WarningCode.LABEL_LEAK, message="m")
    assert notice.model_dump_json() == '{"code":"label_leak","message":"m"}'
    assert repr(notice.model_dump()) == "{'code': 'label_leak', 'message': 'm'}"
    assert all(code == code.name.lower() for code in WarningCode)


def test_a_stored_code_that_is_not_known_opens():
    assert Notice.model_validate_json('{"code": "from_elsewhere", "message": "m"}').code == "from_elsewhere"


def test_the_source_gives_every_code_and_none_as_bare_text():
    assert set(re.findall(r"\bWarningCode\.([A-Z_]+)", SOURCE)) == set(WarningCode.__members__)
    assert not re.findall(r'Notice\(\s*code=f?".*|\.code (?:==|in) \(?".*', SOURCE)
