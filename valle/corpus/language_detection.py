"""The language of each utterance, where neither its row nor the params give one."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from valle.corpus.config import AUTO, OneCorpus
from valle.corpus.records import RawUtterance
from valle.corpus.tree import FileTree
from valle.text.languages import (
    base_language,
    canonical_language,
    detect_language,
    find_language,
    likely_languages,
)

log = logging.getLogger(__name__)

Probabilities = Mapping[str, float]  # by eSpeak's code, the likeliest first
Identify = Callable[[Sequence[RawUtterance]], Probabilities]  # by the sound of one recording

_FALLBACK = "en-us"
_LONGEST_SAMPLE = 500  # characters
_INLINE_IPA = re.compile(r"\[\[[^\[\]]*\]\]")  # it would be taken for some other language
_SURE, _LIKELY = 0.9, 0.75
# A language is common once so many utterances are surely in it, or such a share likely are.
_COMMON_COUNT, _COMMON_SHARE = 5, 0.1
_ODDS = 20  # that move an unsure utterance from its speaker's language to another common one


@dataclass
class _Group:
    """A corpus, or one of its top folders if those are named for languages."""

    main: str
    count: int = 0  # of its utterances so far
    likely: Counter[str] = field(default_factory=Counter)
    sure: Counter[str] = field(default_factory=Counter)
    common: set[str] = field(default_factory=set)
    by_speaker: dict[str, str] = field(default_factory=dict)  # of their latest sure utterance


class LanguageDetector:
    """A row's own language comes first, then the params', then that of its text or its sound."""

    def __init__(self, corpus: OneCorpus, tree: FileTree) -> None:
        self._corpus, self._root_length = corpus.path, len(tree.path(""))
        self._given = None if corpus.language == AUTO else canonical_language(corpus.language)
        folders = {name.partition("/")[0] for name in tree.recordings}
        by_folder = len(folders) > 1 and all(map(_is_a_language, folders))
        self._folders = folders if by_folder else set()
        self._groups: dict[str, _Group] = {}
        self._detected: dict[str, str] = {}  # by `_key`, for the latest chunk
        self._reported = {_FALLBACK}

    def detect(self, chunk: Sequence[RawUtterance], identify: Identify) -> None:
        """Call this on each chunk before asking for the language `of` its utterances."""
        by_group, self._detected = defaultdict(list), {}
        for raw in chunk:
            if raw.language is None and not self._given:
                folder = raw.source.path[self._root_length :].partition("/")[0]
                by_group[folder if folder in self._folders else ""].append(raw)
        for name, members in sorted(by_group.items()):
            if name not in self._groups:
                self._groups[name] = _Group(self._main_language(name, members, identify))
            group = self._groups[name]
            if name:
                self._detected |= dict.fromkeys(map(_key, members), group.main)
            else:
                self._detected |= _detect_each(group, members, identify)
        for language in sorted(set(self._detected.values()) - self._reported):
            self._reported.add(language)
            log.info(
                "%s has utterances that are read as %s. If that is wrong, give its language.",
                self._corpus,
                language,
            )

    def of(self, raw: RawUtterance) -> str:
        """Raises ValleError for a row's language that eSpeak lacks."""
        if raw.language is None:
            return self._given or self._detected[_key(raw)]
        own = canonical_language(raw.language)
        # A row's `en` does not undo the params' `en-gb`.
        is_vague = not set("-_") & set(raw.language)
        if self._given and is_vague and base_language(self._given) == base_language(own):
            return self._given
        return own

    def _main_language(self, folder: str, members: list[RawUtterance], identify: Identify) -> str:
        named = find_language(folder) if folder else None
        if texts := [_sample(raw.text) for raw in members if raw.text]:
            found = detect_language(texts)
        else:
            found = next(iter(identify(members)), None)
        if found is None or (named and base_language(named) == base_language(found)):
            return named or _FALLBACK
        return found


def _is_a_language(folder: str) -> bool:
    """`de_at` is one, and `my_voice` is not Burmese."""
    return bool(re.fullmatch(r"[A-Za-z]+([-_]\w{2,3})?", folder) and find_language(folder))


def _sample(text: str) -> str:
    return _INLINE_IPA.sub("", text)[:_LONGEST_SAMPLE]


def _key(raw: RawUtterance) -> str:
    """The segments of a recording that has no transcript share one language."""
    return raw.text or f"{raw.source.path}\0{raw.source.byte_range}"


def _detect_each(group: _Group, members: list[RawUtterance], identify: Identify) -> dict[str, str]:
    """An utterance leaves the main language only on good evidence, which a short one lacks."""
    alike = defaultdict(list)
    for raw in members:
        alike[_key(raw)].append(raw)
    heard = {key: identify(same) for key, same in alike.items() if not same[0].text}

    def probabilities(key: str, only_best: bool) -> Probabilities:
        return heard[key] if key in heard else likely_languages(_sample(key), only_best)

    best = {key: next(iter(probabilities(key, True).items()), ("", 0.0)) for key in alike}
    group.sure.update(language for language, p in best.values() if p >= _SURE)
    group.likely.update(language for language, p in best.values() if p >= _LIKELY)
    group.count += len(best)
    group.common |= {
        language
        for language, count in group.likely.items()
        if count >= _COMMON_SHARE * group.count or group.sure[language] >= _COMMON_COUNT
    }
    if group.common and group.main not in group.likely:
        group.main = group.likely.most_common(1)[0][0]  # together, they looked like none of these
    if set(group.sure) | group.common <= {group.main}:
        return dict.fromkeys(alike, group.main)

    for key, (language, p) in best.items():
        if p >= _SURE and language in group.common:
            group.by_speaker.setdefault(alike[key][0].speaker, language)
    detected = {}
    for key, (language, p) in best.items():
        speaker = alike[key][0].speaker
        if p < _SURE:
            usual, odds = group.by_speaker.get(speaker, group.main), probabilities(key, False)
            rival = next((other for other in odds if other in group.common), usual)
            language = rival if odds.get(rival, 0) > _ODDS * odds.get(usual, 0) else usual
        elif language in group.common:
            group.by_speaker[speaker] = language
        detected[key] = language
    return detected
