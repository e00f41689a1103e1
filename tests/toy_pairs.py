"""Labelled pairs that a network can learn in seconds."""

import random

THINGS = [a + b for a in ("red", "blue", "old", "big") for b in ("cat", "car", "pot", "hat", "map")]
ACTS = ["clean", "sell", "paint", "find", "store"]
FORMS = ["how do i {} a {}", "best way to {} my {}", "can you {} the {}"]


def labelled_pairs(count, seed):
    rng = random.Random(seed)
    for number in range(count):
        first = rng.choice(ACTS), rng.choice(THINGS)
        second = first if number % 2 else (rng.choice(ACTS), rng.choice(THINGS))
        texts = [
            form.format(*topic)
            for form, topic in zip(rng.sample(FORMS, 2), [first, second], strict=True)
        ]
        yield {"text1": texts[0], "text2": texts[1], "label": int(first == second)}
