from support.data import write

from shardmill.training.plan.own_code import code_digest


def test_an_edit_to_a_module_or_to_one_that_it_imports_counts_and_a_comment_does_not(tmp_path):
    files = {
        "nets/__init__.py": "",
        "nets/model.py": "import keras, sizes\nfrom .blocks import block\n",
        "nets/blocks.py": "from . import model\nblock = 1\n",
        "sizes.py": "WIDTH = 1\n",
        "unrelated.py": "",
    }
    for name, code in files.items():
        write(tmp_path / name, code)

    def digest_after(name, addition):
        write(tmp_path / name, files[name] + addition)
        found = code_digest("nets.model:build", str(tmp_path))
        write(tmp_path / name, files[name])
        return found

    first = digest_after("sizes.py", "")
    assert [name for name in files if digest_after(name, "x = 2\n") == first] == ["unrelated.py"]
    assert digest_after("nets/model.py", "\n# A remark.\n") == first
    assert digest_after("sizes.py", "broken (") != first
    assert code_digest("not_on_this_machine:build", str(tmp_path)) is None
