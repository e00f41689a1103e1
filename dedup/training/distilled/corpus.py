"""The texts on which a tower learns to imitate its teacher."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from dedup.training.distilled.mentions import mentions

WORD = re.compile(r"[^\W\d_]{3,}")
COMMON_WORDS = 150  # left in place, so that a text with swapped words still reads as a question
SWAPPED_SHARE = 0.25
TEXTS_PER_PASSAGE, QUESTIONS_PER_MENTION = 50, 16


def distillation_corpus(
    questions: Iterable[str], titles: Iterable[str], vocabulary: Iterable[str], seed: int
) -> list[str]:
    """Real texts, texts with rare words swapped in, passages, and questions about wording."""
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
    return corpus + mentions(pool, len(pool) // QUESTIONS_PER_MENTION, rng)


def _swap_words(text: str, common: set[str], rare: Sequence[str], rng: random.Random) -> str:
    """Show the teacher's view of words that the real texts seldom use, and other forums may."""

    def swap(word: re.Match[str]) -> str:
        return rng.choice(rare) if word[0].lower() not in common and rng.random() < 0.5 else word[0]

    return WORD.sub(swap, text)


def _passages(texts: Sequence[str], common: set[str], rng: random.Random) -> list[str]:
    """Join texts that share a topic word, so that long input is no surprise."""
    by_topic: dict[str, list[str]] = {}
    for text in texts:
        if words := [word for word in WORD.findall(text.lower()) if word not in common]:
            by_topic.setdefault(rng.choice(words), []).append(text)
    topics = [group for group in by_topic.values() if len(group) >= 6]
    count = len(texts) // TEXTS_PER_PASSAGE if topics else 0
    return [" ".join(rng.sample(rng.choice(topics), rng.randint(2, 6))) for _ in range(count)]
