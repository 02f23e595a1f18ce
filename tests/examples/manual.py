"""The code blocks of the manual's pages."""

from itertools import groupby
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


def blocks_of(page):
    """Each block's language and code, also within lists and quotes. An indented block has no language."""
    tokens = MarkdownIt().parse((ROOT / page).read_text())
    return [(token.info.strip(), token.content) for token in tokens if token.type in ("fence", "code_block")]


def scripts_of(page):
    """The code to run, in order. Blocks of one language with no other between them share their variables."""
    runnable = (block for block in blocks_of(page) if block[0] in ("sh", "python"))
    return [
        (language, "\n".join(code for _, code in blocks))
        for language, blocks in groupby(runnable, lambda block: block[0])
    ]
