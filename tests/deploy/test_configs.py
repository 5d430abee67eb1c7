"""Every configuration in deploy/ and in the docs passes `check`."""

import re
import textwrap

import pytest

from configs import check
from processes import DEPLOY, ROOT

BLOCK = re.compile(r"^ *```toml\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def blocks():
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md"), *DEPLOY.rglob("*.md")]):
        text = page.read_text()
        for block in BLOCK.finditer(text):
            line = 1 + text.count("\n", 0, block.start())
            yield pytest.param(textwrap.dedent(block[1]), id=f"{page.relative_to(ROOT)}:{line}")


@pytest.mark.parametrize("path", sorted(DEPLOY.rglob("*.toml")), ids=lambda path: path.name)
def test_file(path):
    check(path.read_text(), is_whole=True)


@pytest.mark.parametrize("block", list(blocks()))
def test_block(block):
    check(block)


def test_a_misspelt_key_in_a_fragment_is_found():
    with pytest.raises(AssertionError, match="brust"):
        check("[limits]\nbrust = 1")
