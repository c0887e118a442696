"""Event tags, such as [laughs], which a transcript holds and nobody says."""

import re

from valle.corpus.records import RejectReason, RowError

# The first are events wherever they stand. The second are also words that a sentence may hold.
_ACTIONS = (
    r"(?:laugh|chuckl|giggl|sigh|cough|gasp|groan|sniff|sniffl|sneez|yawn|sob|sobb|inhal|exhal|grunt"
    r"|scoff|snort|gulp|moan|whisper|mumbl|stutter|hiccup)(?:e|s|es|ing|ter)?|applause|crosstalk"
    r"|clears? (?:\w+ )?throat|throat ?clear(?:ing)?|lip ?smack"
)
_SOUNDS = (
    r"(?:breath|nois|paus|click|smack|cheer|clap|clapp|cry|cri|scream|shout|sing|humm?|beep|ring"
    r"|swallow|whistl|knock|slam|bark|rustl|pant)(?:e|s|es|ing)?|music|silence|sil|sp|spn|nsn"
    r"|static|sounds?|background|filler|hesitation|overlap|non ?speech|no ?speech|blank audio"
)
_ACTION = re.compile(rf"(?i)(?:(?:\w+ly|all|both|audience|crowd) )?(?:{_ACTIONS})(?: \w+ly)?")
_EVENT = re.compile(rf"(?i)\b(?:{_ACTIONS}|{_SOUNDS})\b")
_ARTICLE = re.compile(r"(?i)(?:the|an?|his|her|their|of) ")  # an editor's insertion
_UNWRITTEN = re.compile(r"(?i)(?:unk|unintelligible|inaudible|indistinct|indiscernible)\b[\d :]*")
_PUNCTUATION = {"comma": ",", "period": ".", "questionmark": "?", "exclamationpoint": "!"}
_TAG = re.compile(
    r"(?<!\[)\[[^\[\]]{1,60}\](?![\](])|<\|[^<>|]{1,40}\|>|</?[^\W\d][\w -]{0,40}/?>"
    r"|\([^()]{1,60}\)|\{[^{}]{1,40}\}|\*{1,2}[^*]{1,40}\*{1,2}|\+\+\w+\+\+|[♪♫]"
    r"|[\uff08\u3010](?:笑い?|笑声|拍手|掌声|音乐|音楽|咳嗽?|叹气)[\uff09\u3011]"
)


def names_event(word: str) -> bool:
    return bool(_EVENT.fullmatch(word) or _UNWRITTEN.fullmatch(word))


def tag_replacement(name: str) -> str:
    """What stands in for a known tag. Raises RowError for one that hides spoken words."""
    if _UNWRITTEN.fullmatch(name):
        detail = f"<{name}> stands for speech that the text lacks"
        raise RowError(detail, RejectReason.UNREADABLE_TEXT)
    return _PUNCTUATION.get(name.lower(), "")  # GigaSpeech writes <COMMA>


def without_events(text: str) -> str:
    def replacement(tag: re.Match[str]) -> str:
        return f" {tag_replacement(tag[0][1:-1])} " if _is_event(tag) else tag[0]

    cleaned = _TAG.sub(replacement, text)
    if cleaned == text:
        return text
    return re.sub(r" (?=[,.?!](?!\w))", "", " ".join(cleaned.split()))


def _is_event(tag: re.Match[str]) -> bool:
    opening, name = tag[0][0], tag[0].strip("[]<>(){}*+/ ")
    words = re.sub(r"[_-]", " ", name)
    if opening in "♪♫+\uff08\u3010" or tag[0].startswith("<|") or _UNWRITTEN.fullmatch(name):
        return True
    before = tag.string[max(tag.start() - 9, 0) : tag.start()].rstrip()
    after = tag.string[tag.end() : tag.end() + 9].lstrip()
    is_between_sentences = (not before or before[-1] in ".?!])>。") and not after[:1].islower()
    is_event = len(words.split()) <= 4 and bool(_EVENT.search(words))
    if opening == "*":  # also Markdown's emphasis, as in "did you *laugh*?"
        is_inflected = words.lower().endswith(("s", "throat", "ter"))
        return bool(_ACTION.fullmatch(words)) and (is_between_sentences or is_inflected)
    if opening == "(":
        return bool(_ACTION.fullmatch(words)) or (is_event and is_between_sentences)
    if (is_event and not _ARTICLE.match(words)) or _ACTION.fullmatch(words):
        return True
    if re.fullmatch(r"[^\W\d_]{2,}(?:_[^\W_]+)+", name):  # such as [uv_break]
        return True
    if opening == "<":  # HTML is left to the text frontend
        is_html = (
            tag[0][1] == "/" or f"</{name}>" in tag.string or name.lower() in ("br", "hr", "p")
        )
        return name.lower() in _PUNCTUATION or (is_between_sentences and not is_html)
    if opening == "{":
        return name.isupper() and name.isalpha() and len(name) > 1
    has_sentence = bool(before or after)  # a whole text in brackets is still that text
    return is_between_sentences and has_sentence and name[:1].isalpha() and len(words.split()) <= 4
