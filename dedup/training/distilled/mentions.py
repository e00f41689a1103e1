"""Questions about words themselves, such as: is "who" or "whom" right here?

Real titles seldom hang on a small word, so a tower that reads only those learns to skip them all.
"""

import random
import re
from collections.abc import Sequence

QUOTED = re.compile(r'(?<=["“])\b[^"“”]{1,60}(?=["”])')
ABOUT_WORDING = re.compile(r"\b(?:word|phrase|sentence|correct|mean|gramma|differen|say|usage)")
WORD = re.compile(r"[A-Za-z][a-z']*")
PHRASE_LENGTHS = (1, 1, 1, 2, 2, 3, 3, 4, 5)
SMALL_WORD = 6  # letters
LONGEST_FRAME = 80  # characters outside the quotes


def mentions(texts: Sequence[str], count: int, rng: random.Random) -> list[str]:
    """Real questions about wording, each with other phrases between its quotes."""
    frames = [t for t in texts if QUOTED.search(t) and ABOUT_WORDING.search(t)]
    frames = [frame for frame in frames if len(QUOTED.sub("", frame)) <= LONGEST_FRAME]

    def phrase(length: int) -> list[str]:
        words = WORD.findall(rng.choice(texts)) or ["the"]
        start = rng.randrange(max(1, len(words) - length + 1))
        return words[start : start + length]

    def fill(frame: str) -> str:
        words = phrase(rng.choice(PHRASE_LENGTHS))

        def next_variant(_: re.Match[str]) -> str:
            quoted = " ".join(words)
            small = [n for n, word in enumerate(words) if len(word) <= SMALL_WORD] or [0]
            words[rng.choice(small)] = min((phrase(1)[0] for _ in range(2)), key=len)
            return quoted

        return QUOTED.sub(next_variant, frame)

    return [fill(rng.choice(frames)) for _ in range(count)] if frames else []
