"""Removing Markdown, HTML and footnote marks, and splitting a text into its blocks.

Streamed text is read a few sentences at a time, so tags, table rows and code fences are recognised
on their own, without the context that a full parser would need.
"""

import re
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

Boundary = Literal["paragraph", "heading", "item", "scene"]


class Block(NamedTuple):
    text: str
    boundary: Boundary | None  # what ends the block, or None if the text just stops


COLOUR_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(?:\a|\x1b\\)|\([A-Z])")
_MAY_HAVE_MARKUP = re.compile(r"[\n\r*_`<\[\]\\\u3010\u2029~&]|\$.*\$|^\s*[-+>#|]")
_MAX_NESTING = 20
_OPEN_IPA, _CLOSE_IPA = "\ue001", "\ue002"  # hide [[ and ]] from the Markdown parser
_BLOCK_TAGS = {
    **dict.fromkeys(
        "p div section article blockquote header footer title ul ol dl dt dd table tr pre "  # noqa: SIM905
        "caption figcaption details summary".split(),
        "\n\n",
    ),
    **{f"h{level}": "\n\n# " for level in range(1, 7)},
    **{"li": "\n\n- ", "hr": "\n\n***\n\n", "br": "\n", "break": ", ", "td": " | ", "th": " | "},
}
_INLINE_TAGS = (
    "a|b|i|u|s|q|em|strong|span|font|small|big|sub|sup|code|kbd|tt|mark|del|ins|cite|abbr|center|"
    "html|head|body|main|nav|figure|thead|tbody|img|wbr|speak|emphasis"
)
_CODE_SPAN = r"(?P<code>`[^`\n]++`)"
# An unknown name without attributes, as in "Press <Enter>" or "a<b and c>d", is text.
_TAG = re.compile(
    rf"{_CODE_SPAN}|<(?P<close>/)?(?P<name>(?(close)[a-z][\w:-]*+|(?:{'|'.join(_BLOCK_TAGS)}|"
    rf"{_INLINE_TAGS}|[a-z][\w:-]*+(?=\s++[\w:-]++=))))(?:\s(?=[^<>=]*+=)[^<>]*+)?\s*+/?>",
    re.IGNORECASE,
)
_HIDDEN = re.compile(
    r"<!--(?:(?!<!--).)*?-->|<(script|style)\b(?:(?!<\1).)*?</\1>|<[!?](?:doctype|xml)[^<>]*+>",
    re.IGNORECASE | re.DOTALL,
)
_FOOTNOTE = re.compile(
    rf"{_CODE_SPAN}|\[\[\d{{1,3}}\]\](?:\([^()\s]*+\))?|\[\^[\w-]++\]:?"
    r"|\u3010\d[^\u3010\u3011]*+\u3011"
    r"|(?<!\b[a-z])(?<!\[)\[(?:[1-9]\d{0,2}(?:[-,\u2013] ?\d{1,3})*+"
    r"|citation needed|edit|note \d+)\]"
    r"(?:\(https?:[^()\s]*+\))?|(?<=[.,])\[[a-z]\]"
)
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_BULLET = "[\u2022\u2023\u2043\u00b7\u2013\u25a0-\u27bf\U0001f300-\U0001faff]"
_REWRITES = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"(?<=[^\W_])`(?=(?:s|t|d|m|ll|re|ve|clock|[A-Z][a-z]+)\b(?!`))", "'"),
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"(?<=[^\W_])\*(?=[^\W_])", "\u2217"),  # 2*3*4 is no emphasis
        (r"^ *+(?:```++|~~~++(?=\w))[\w+#-]*+ *+$", ""),  # a code fence
        (r"^ *+\[[^\[\]\n]++\]: ++https?://\S++.*", ""),  # the target of a reference link
        (r"^(?=[-: ]*+\|)(?=[|: ]*+-)[-|: ]++$", ""),  # the line under a table's header
        (r"\| *+$", "\n"),
        (r"^ *+(?:[*#~\u00a7\u2022\u2042\u2014\u25a0-\u27bf] *+)++$", "\n***\n"),  # a scene break
        (rf"^ *+{_BULLET}(?=\ufe0f? )", "-"),
        (r"^ *+(?=(?:1?\d|20)[.)] )", "\n"),  # a list that goes on from an earlier piece
        (r"^ *+(?=[a-h]\) |\((?:\d|[a-h])\) |\*\*[A-Z][^*\n]*+(?:(?<=:)\*\*|\*\*:))", "\n"),
        (r"^(\*\*[A-Z\d][^*\n]*+\*\*) *+\n(?=[A-Z]|\*\*[A-Z\d])", r"# \1\n"),  # a line in bold
        (
            r"^ *+(?=(?i:chapter|part|book) (?:\d+|[IVXLC]+|[A-Z][\w-]+)\.? *+$(?!\n(?:===|---)))",
            "# ",
        ),
        (r"^# (?=of )", "number "),
        (r"^(?=>=? ?\d)", "\\\\"),
        (r"(?<=[-*] )\[[ xX]\] ", ""),
        (r"(?<=\w-)\n(?=[a-z])", ""),
        (r"(?<=\S)  \n(?=[A-Z*])", "\n\n"),  # Markdown's explicit line break
    )
]
# As in Pandoc, no space follows the opening dollar or precedes the closing one, unlike "$5 or $6".
_MATHEMATICS = re.compile(
    rf"{_CODE_SPAN}|\$\$([^$]{{1,300}})\$\$(?!\$)|\\\((.{{1,300}}?)\\\)|\\\[\s([^$]{{1,300}}?)\\\]"
    r"|(?<![\w$\\])\$(?=[\w\\(-])(?![\d.,]++ [\w ,.]*+\$)([^$\n]{0,120}[\w})!])\$(?![\w$])"
)
_LATEX_SYMBOLS = {
    **{"times": "\u00d7", "cdot": "\u00d7", "div": "÷", "pm": "±", "approx": "≈", "infty": "∞"},
    **{"le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "ne": "≠", "neq": "≠", "sqrt": "√", "to": "→"},
    **dict.fromkeys(("left", "right", "text", "mathrm", "mathbf", "boxed", "quad"), ""),
}
_LINK_END = re.compile(r"\]\((?:https?:|[/#])[^()\s]*+\)")  # its start was in an earlier piece
_UNFINISHED = re.compile(
    r"(?:<!--(?:(?!-->).)*+|<(script|style)\b(?:(?!</\1).)*+"
    r"|<[a-z]+ [\w-]+=[^<>]*+|^#++ [^\n]*+)\Z",
    re.IGNORECASE | re.DOTALL | re.MULTILINE,
)


def split_blocks(text: str) -> list[Block]:
    """Return the paragraphs, headings and list items of a text, without their markup."""
    if not _MAY_HAVE_MARKUP.search(text := COLOUR_CODE.sub("", text)):
        return [Block(text, None)]
    text = re.sub(r"\r\n?|\u2028", "\n", text).replace("\u2029", "\n\n").replace("\t", " ")
    text = _MATHEMATICS.sub(lambda m: m["code"] or _without_latex(m[m.lastindex or 0]), text)
    text = re.sub(r"<sup>(\d+)</sup>", lambda m: m[1].translate(_SUPERSCRIPTS), text)
    text = _FOOTNOTE.sub(lambda m: m["code"] or "", _TAG.sub(_replace_tag, _HIDDEN.sub("", text)))
    text = text.replace("[[", _OPEN_IPA).replace("]]", _CLOSE_IPA)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    tokens = _parser().parse(text)
    if any(token.level >= _MAX_NESTING - 1 for token in tokens):  # the parser drops deeper text
        return [Block(_restore_ipa(text), None)]
    blocks = _blocks_of(tokens)
    if blocks and blocks[-1].boundary != "scene":
        newlines = text[len(text.rstrip()) :].count("\n")
        if newlines < (2 if blocks[-1].boundary == "paragraph" else 1):
            blocks[-1] = blocks[-1]._replace(boundary=None)
    return blocks


def ends_inside_markup(text: str) -> bool:
    """Whether the text stops within a heading, a tag, a comment or a script."""
    return bool(_UNFINISHED.search(text))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": _MAX_NESTING})
    # Books indent their paragraphs, and "[Ann]: Hello" is no link definition.
    return parser.enable("strikethrough").disable(["code", "fence", "reference"])


def _without_latex(formula: str) -> str:
    """Write a simple formula as plain text. An unknown command is read by its name."""
    formula = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r" \1/\2", formula)
    formula = re.sub(r"\\[dt]?frac\{((?:[^{}]|\{[^{}]*+\})*+)\}", r" \1 over ", formula)
    formula = re.sub(r"\\([A-Za-z]+)", lambda m: f" {_LATEX_SYMBOLS.get(m[1], m[1])} ", formula)
    formula = re.sub(r"\^\{([^{}]*+)\}", r"^\1", formula)
    return " ".join(re.sub(r"\\[,;!]?|[{}_]", " ", formula.replace("-", "\u2212")).split())


def _replace_tag(match: re.Match[str]) -> str:
    if match["code"]:
        return match["code"]
    if match[0].lower() == "<break>":  # a key, since SSML's tag closes itself
        return match[0]
    replacement = _BLOCK_TAGS.get(match["name"].lower(), "")
    return "\n\n" * replacement.startswith("\n\n") if match["close"] else replacement


def _blocks_of(tokens: "list[Token]") -> list[Block]:
    blocks: list[Block] = []
    number, depth = "", 0  # of the list item
    for index, token in enumerate(tokens):
        if token.type == "list_item_open":
            number, depth = number + f"{token.info}. " * bool(token.info), depth + 1
        elif token.type == "list_item_close":
            blocks += [Block(number, "item")] * bool(number)
            number, depth = "", depth - 1
        elif token.type == "hr" and blocks:
            blocks[-1] = blocks[-1]._replace(boundary="scene")
        elif token.type == "inline" and token.content:
            text = number + _restore_ipa(_LINK_END.sub("", _plain_text(token)))
            is_heading = tokens[index - 1].type == "heading_open"
            blocks.append(
                Block(text, "heading" if is_heading else "item" if depth else "paragraph")
            )
            number = ""
    return blocks


def _plain_text(token: "Token") -> str:
    if token.type in ("inline", "image"):
        return "".join(map(_plain_text, token.children or ()))
    return " " if token.type.endswith("break") else token.content


def _restore_ipa(text: str) -> str:
    return text.replace(_OPEN_IPA, "[[").replace(_CLOSE_IPA, "]]")
