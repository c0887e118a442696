"""Which language each utterance of a corpus is in."""

import logging
import re
from collections.abc import Callable, Sequence

from valle.corpus.config import AUTO, OneCorpus
from valle.corpus.records import Claim
from valle.corpus.tree import Tree
from valle.text.languages import base_of, canonical_language, language_named, language_of_texts

log = logging.getLogger(__name__)

_FALLBACK = "en-us"


class LanguageChoice:
    """A row's own word, then the params', then that of the texts or the sound, then a folder's."""

    def __init__(self, corpus: OneCorpus, tree: Tree) -> None:
        self._corpus, self._skipped = corpus.path, len(tree.path(""))
        self._given = None if corpus.language == AUTO else canonical_language(corpus.language)
        folders = {name.partition("/")[0] for name in tree.recordings}
        by_folder = len(folders) > 1 and all(map(_is_a_language, folders))
        self._folders = folders if by_folder else set()
        self._found: dict[str, str] = {}

    def learn(self, claims: Sequence[Claim], hear: Callable[[list[Claim]], str | None]) -> None:
        """Settle the language of each group among `claims` that is met for the first time."""
        unsure = [] if self._given else [claim for claim in claims if claim.language is None]
        for group in sorted(set(map(self._group, unsure)) - self._found.keys()):
            members = [claim for claim in unsure if self._group(claim) == group]
            texts = [claim.text[:500] for claim in members if claim.text]
            named = language_named(group) if group else None
            found = language_of_texts(texts) if texts else language_named(hear(members) or "")
            if found is None or (named and base_of(named) == base_of(found)):
                found = named or _FALLBACK
            self._found[group] = found
            if found != _FALLBACK:
                place = f"{self._corpus}/{group}".rstrip("/")
                log.info("%s is read as %s. If it is not, give its language.", place, found)

    def of(self, claim: Claim) -> str:
        """Raises ValleError for a row's language that eSpeak lacks."""
        if claim.language is None:
            return self._given or self._found[self._group(claim)]
        own = canonical_language(claim.language)
        # A row's `en` does not undo the params' `en-gb`.
        is_vague = not set("-_") & set(claim.language)
        return (
            self._given
            if self._given and is_vague and base_of(self._given) == base_of(own)
            else own
        )

    def _group(self, claim: Claim) -> str:
        folder = claim.source.path[self._skipped :].partition("/")[0]
        return folder if folder in self._folders else ""


def _is_a_language(folder: str) -> bool:
    """`de_at` is one, and `my_voice` is not Burmese."""
    return bool(re.fullmatch(r"[A-Za-z]+([-_]\w{2,3})?", folder) and language_named(folder))
