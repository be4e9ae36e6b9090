"""Seeded damage to files."""

import random


def damaged(data, count, seed=0):
    """`count` copies of `data`: a quarter cut short, the others with a few bytes changed."""
    rng = random.Random(seed)
    for number in range(count):
        if number % 4 == 0:
            yield data[: rng.randrange(len(data))]
            continue
        copy = bytearray(data)
        for _ in range(rng.choice((1, 1, 2, 5))):
            place = rng.randrange(len(copy))
            copy[place] = rng.choice(
                (0, 1, 0x7F, 0xFF, rng.randrange(256), copy[place] ^ 1 << rng.randrange(8))
            )
        yield bytes(copy)
