"""The distillation corpus: real texts, and synthetic ones for what those seldom show."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence

WORD = re.compile(r"[^\W\d_]{3,}")
COMMON_WORDS = 150  # left in place, so that a text with swapped words still reads as a question
SWAPPED_SHARE = 0.25
TEXTS_PER_PASSAGE, TEXTS_PER_USAGE_QUESTION = 50, 16

QUOTED = re.compile(r'(?<=["“])\b[^"“”]{1,60}(?=["”])')
ABOUT_USAGE = re.compile(r"\b(?:word|phrase|sentence|correct|mean|gramma|differen|say|usage)")
ANY_WORD = re.compile(r"[A-Za-z][a-z']*")
PHRASE_LENGTHS = (1, 1, 1, 2, 2, 3, 3, 4, 5)
SMALL_WORD = 6  # letters
MAX_TEMPLATE_LENGTH = 80  # characters outside the quotes


def distillation_corpus(
    questions: Iterable[str], titles: Iterable[str], vocabulary: Iterable[str], seed: int
) -> list[str]:
    """Real texts, texts with rare words swapped in, passages, and questions about usage."""
    rng = random.Random(seed)
    pool = sorted(set(questions))
    rng.shuffle(pool)
    real = pool + sorted(set(titles) - set(pool))
    counts = Counter(word for text in pool for word in WORD.findall(text.lower()))
    common = {word for word, _ in counts.most_common(COMMON_WORDS)}
    known = {word for word, count in counts.items() if count > 2}
    rare = sorted((known | set(filter(WORD.fullmatch, vocabulary))) - common) or sorted(counts)

    cut = int(len(pool) * SWAPPED_SHARE)
    swapped = [_swap_words(text, common, rare, rng) for text in real[:cut]]
    corpus = swapped + real[cut:] + _passages(real, common, rng)
    rng.shuffle(corpus)
    return corpus + usage_questions(pool, len(pool) // TEXTS_PER_USAGE_QUESTION, rng)


def _swap_words(text: str, common: set[str], rare: Sequence[str], rng: random.Random) -> str:
    """Swap in rare words, so that the tower learns words which only other forums may use."""

    def swap(word: re.Match[str]) -> str:
        return rng.choice(rare) if word[0].lower() not in common and rng.random() < 0.5 else word[0]

    return WORD.sub(swap, text)


def _passages(texts: Sequence[str], common: set[str], rng: random.Random) -> list[str]:
    """Join texts that share a topic word, so that the tower also learns from long inputs."""
    by_topic: dict[str, list[str]] = {}
    for text in texts:
        if words := [word for word in WORD.findall(text.lower()) if word not in common]:
            by_topic.setdefault(rng.choice(words), []).append(text)
    topics = [group for group in by_topic.values() if len(group) >= 6]
    count = len(texts) // TEXTS_PER_PASSAGE if topics else 0
    return [" ".join(rng.sample(rng.choice(topics), rng.randint(2, 6))) for _ in range(count)]


def usage_questions(texts: Sequence[str], count: int, rng: random.Random) -> list[str]:
    """Real questions about usage, each with other phrases between its quotes.

    Real titles seldom depend on a small word, so a tower trained only on those ignores them all.
    """
    templates = [t for t in texts if QUOTED.search(t) and ABOUT_USAGE.search(t)]
    templates = [
        template for template in templates if len(QUOTED.sub("", template)) <= MAX_TEMPLATE_LENGTH
    ]

    def phrase(length: int) -> list[str]:
        words = ANY_WORD.findall(rng.choice(texts)) or ["the"]
        start = rng.randrange(max(1, len(words) - length + 1))
        return words[start : start + length]

    def fill(template: str) -> str:
        words = phrase(rng.choice(PHRASE_LENGTHS))

        def next_variant(_: re.Match[str]) -> str:
            quoted = " ".join(words)
            small = [n for n, word in enumerate(words) if len(word) <= SMALL_WORD] or [0]
            words[rng.choice(small)] = min((phrase(1)[0] for _ in range(2)), key=len)
            return quoted

        return QUOTED.sub(next_variant, template)

    return [fill(rng.choice(templates)) for _ in range(count)] if templates else []
