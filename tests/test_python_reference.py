"""docs/python.md has every public name, with the signature that the code has."""

import inspect
import re

from support.servers import ROOT

import shardmill

PAGE = (ROOT / "docs/python.md").read_text()
MEMBER = r"(?:Dataset|Model|Source|flows|tasks)\.\w+"


def spelled(name, value):
    """As the page writes it: a call without `self` and types, or for a class or a property the bare name."""
    if inspect.isclass(value) or not callable(value):
        return name
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
    return name + str(inspect.Signature([p for p in parameters if p.name != "self"])).replace("'", '"')


def public():
    for name in shardmill.__all__:
        yield name, getattr(shardmill, name)
    for kind in (shardmill.Dataset, shardmill.Model, shardmill.Source):
        yield from ((f"{kind.__name__}.{name}", value) for name, value in vars(kind).items() if name[0] != "_")
    for package in ("flows", "tasks"):
        module = getattr(shardmill, package)
        yield from ((f"{package}.{name}", getattr(module, name)) for name in module.__all__)


def documented():
    """An entry is a heading, the first cell of a row, or a signature that is too long for one."""
    yield from re.findall(r"^### `(.+)`$", PAGE, re.MULTILINE)
    yield from re.findall(rf"^\| `({MEMBER}[^`]*)` \|", PAGE, re.MULTILINE)
    for signature in re.findall(rf"^{MEMBER}\(.*(?:\n +.*)*", PAGE, re.MULTILINE):
        yield " ".join(signature.split())


def test_the_reference_has_every_public_name_with_its_signature_and_no_other():
    assert sorted(documented()) == sorted(spelled(name, value) for name, value in public())
