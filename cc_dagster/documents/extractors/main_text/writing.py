"""Writing blocks as plain text or as Markdown."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from cc_dagster.documents.extractors.main_text.blocks import (
    BOLD,
    CODE,
    ITALIC,
    LINE_BREAK,
    Block,
    Part,
    Run,
    shown,
)

_DEEPEST_NESTING = 8
_MOST_BLOCKS_OF_AN_ITEM = 30
_MARKUP = re.compile(
    r"[`*]|\\(?![\w ])|\\(?=_)|(?<![^\W_])_|_(?![^\W_])|<(?=[A-Za-z/!?])|&(?=#?\w+;)|\](?=[(:])|~(?=~)"
)
_STARTS_A_BLOCK = re.compile(
    r"^( *)(?:(?=#{1,6}(?: |$)|>|[-+](?: |$)|[-=][-= ]*$|[-:| ]+$)|(\d{1,9})(?=[.)](?: |$)))", re.MULTILINE
)
_BACKTICKS = re.compile("`+")


def as_plain_text(blocks: Sequence[Block]) -> str:
    """A line for each paragraph, item and row. Code keeps its own indentation, and gets no other."""
    lines = []
    for block, first, _, _ in _in_containers(blocks, ("li",)):
        marker = first if first.strip() else ""
        if block.kind != "code":
            lines.append(marker + block.text)
        else:
            lines += [marker.rstrip(), block.text] if marker.strip("- ") else [block.text]
    return "\n".join(lines)


def as_markdown(blocks: Sequence[Block]) -> str:
    """CommonMark, with GitHub's tables. Links are written as their text."""
    widths: dict[Part | None, int] = {}
    for block in blocks:
        if block.kind == "row":
            widths[block.table] = max(widths.get(block.table, 0), len(block.cells))
    lines: list[str] = []
    table = None
    for block, first, further, gap in _in_containers(blocks, ("li", "blockquote")):
        previous_table, table = table, block.table
        text = _markdown_of(block)
        if table and table is not previous_table:
            text += " |" * (widths[table] - len(block.cells)) + "\n|" + " --- |" * widths[table]
        if lines and gap is not None and not (table and table is previous_table):
            lines.append(gap)
        for number, line in enumerate(text.split("\n")):
            prefix = further if number else first
            lines.append(prefix + line if line else prefix.rstrip())
    return "\n".join(lines)


def _in_containers(
    blocks: Sequence[Block], tags: Sequence[str]
) -> Iterator[tuple[Block, str, str, str | None]]:
    """Each block with the prefix of its first line and of its others, and the line before it, if any."""
    layouts = {part for block in blocks if block.kind == "heading" for part in block.part.lineage()}
    known: dict[Part | None, tuple[Part, ...]] = {None: ()}
    previous: tuple[Part, ...] = ()
    for block in blocks:
        unknown = []
        for part in block.part.lineage():
            if part in known:
                break
            unknown.append(part)
        for part in reversed(unknown):
            is_layout = part.tag == "li" and (
                part in layouts or part.end - part.start > _MOST_BLOCKS_OF_AN_ITEM
            )
            outer = known[part.parent]
            counts = part.tag in tags and not is_layout and len(outer) < _DEEPEST_NESTING
            known[part] = (*outer, part) if counts else outer
        containers = known[block.part]
        shared = [part for part in containers if part in previous]
        opened = containers[len(shared) :]
        indent = "".join(map(_indent, shared))
        is_next_item = previous and opened and previous[-1].tag == opened[0].tag == "li"
        # A list that does not start at 1 cannot interrupt a paragraph.
        is_tight = is_next_item and (len(previous) > len(shared) or opened[0].number in (None, 1))
        gap = None if is_tight else indent.rstrip()
        yield block, indent + "".join(map(_marker, opened)), indent + "".join(map(_indent, opened)), gap
        previous = containers


def _marker(container: Part) -> str:
    if container.tag == "blockquote":
        return "> "
    return "- " if container.number is None else f"{container.number}. "


def _indent(container: Part) -> str:
    return "> " if container.tag == "blockquote" else " " * len(_marker(container))


def _markdown_of(block: Block) -> str:
    if block.kind == "code":
        fence = "`" * max(3, _most_backticks(block.text) + 1)
        return f"{fence}{block.language}\n{block.text}\n{fence}"
    if block.kind == "row":
        cells = (" ".join(_inline(cell).split()).replace("|", r"\|") for cell in block.cells)
        return f"| {' | '.join(cells)} |"
    if block.kind == "heading":
        text = " ".join(_inline(block.runs, CODE).split())
        return "#" * block.level + " " + re.sub(r"(?<!\S)(?=#+$)", r"\\", text)
    text = _STARTS_A_BLOCK.sub(lambda found: found[0] + "\\", _inline(block.runs).lstrip())
    return text.replace("\n", "  \n")


def _inline(runs: Sequence[Run], styles: int = CODE | BOLD | ITALIC) -> str:
    """Styles do not nest, and emphasis is left out where a parser would not see its ends."""

    def one_style(run: Run) -> int | str:
        return run.tex or next((style for style in (CODE, BOLD, ITALIC) if run.style & styles & style), 0)

    groups = [(style, "".join(run.text for run in group)) for style, group in groupby(runs, one_style)]
    groups = [(style, text) for style, text in groups if text]
    pieces = [" "]
    for number, (style, text) in enumerate(groups):
        core = text.strip(f" \t\n\r\f\xa0{LINE_BREAK}")
        before, _, after = text.partition(core) if core else (text, "", "")
        following = after or (groups[number + 1][1] if number + 1 < len(groups) else " ")
        if isinstance(style, str):
            core = f"${style}$"
        elif style == CODE and shown(core):
            ticks = "`" * (_most_backticks(core) + 1)
            padding = " " * (len(ticks) > 1)
            core = f"{ticks}{padding}{core.replace(LINE_BREAK, ' ')}{padding}{ticks}"
        else:
            is_clear = _is_edge((before or pieces[-1])[-1], core[:1]) and _is_edge(following[0], core[-1:])
            stars = {BOLD: "**", ITALIC: "*"}.get(style, "") if is_clear and shown(core) else ""
            core = stars + _MARKUP.sub(r"\\\g<0>", core) + stars
        pieces.append(before + core + after)
    return shown("".join(pieces))


def _is_edge(outside: str, inside: str) -> bool:
    """Whether stars between these two characters open or close emphasis, and split no word."""
    if outside.isspace() or outside == LINE_BREAK:
        return not inside.isspace()
    return inside.isalnum() and not outside.isalnum() and outside not in "*\\"


def _most_backticks(text: str) -> int:
    return max(map(len, _BACKTICKS.findall(text)), default=0)
