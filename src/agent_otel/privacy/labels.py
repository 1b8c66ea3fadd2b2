"""Whether text looks like a label or a name, and not like something that a person said."""

import functools
import re

from agent_otel.privacy.cleaner import NAME_LENGTH

EMAIL = re.compile(r"[\w.+-](?:@|%40)[\w-]{1,63}\.[\w.-]{0,190}[A-Za-z]{2}")

_is_one_word = re.compile(rf"[\w.:/@+#*~$|<>()\[\]{{}}\\-]{{0,{NAME_LENGTH}}}").fullmatch
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no space between words.
_UNSPACED = (
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
)
_LONGEST_UNSPACED_NAME = 4
_LONGEST_TITLE = 5
# A name has no use for these, and a sentence seldom does without.
_SPOKEN = [
    "am",
    "are",
    "be",
    "been",
    "can",
    "could",
    "did",
    "does",
    "had",
    "has",
    "have",
    "he",
    "her",
    "him",
    "his",
    "how",
    "i",
    "is",
    "me",
    "mine",
    "my",
    "not",
    "our",
    "please",
    "she",
    "should",
    "their",
    "them",
    "they",
    "us",
    "was",
    "we",
    "were",
    "what",
    "when",
    "where",
    "who",
    "why",
    "will",
    "would",
    "you",
    "your",
]


def is_label(text: str) -> bool:
    """One word, such as an id, a model or a class."""
    return (
        _is_one_word(text) is not None
        and "://" not in text
        and not ("@" in text and EMAIL.search(text))
        and (text.isascii() or not re.search(_UNSPACED, text))
    )


@functools.lru_cache(maxsize=4096)
def is_name(text: str, most_words: int = 3) -> bool:
    """A few words, or a title such as `Senior Data Research Analyst`, with no path among them."""
    if not text.isascii() and len(text) <= _LONGEST_UNSPACED_NAME:
        return text.isalpha()
    words = text.split(" ")
    if any((word.startswith("/") and word != "/") or not is_label(word) for word in words):
        return False
    is_title = len(words) <= _LONGEST_TITLE and all(word.istitle() for word in words)
    return len(words) == 1 or (
        (len(words) <= most_words or is_title)
        and text.isascii()
        and ": " not in text
        and not text.endswith(".")
        and set(text.lower().split(" ")).isdisjoint(_SPOKEN)
    )
