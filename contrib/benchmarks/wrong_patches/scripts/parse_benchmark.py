"""Reads the lines of some made-up logs."""

import os
import random
import time
import zlib

import parse

draw = random.Random(int(os.environ.get("KAPSO_SEED", "0")))
WORDS = ["alpha", "bravo", "delta", "echo", "golf", "hotel", "kilo", "lima"]


def line() -> tuple[str, str]:
    word, a, b = draw.choice(WORDS), draw.randrange(1, 600), draw.randrange(100_000)
    day = f"2024-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}"
    moment = f"{day}T{draw.randrange(24):02}:{draw.randrange(60):02}:{draw.randrange(60):02}"
    return draw.choice(
        [
            ("{when:ti} GET /{path} {status:d} {size:d}", f"{moment} GET /{word} {a} {b}"),
            (
                "job {:d} of {:w} took {:f} s, {:d} rows",
                f"job {a} of {word} took {b / 8} s, {b} rows",
            ),
            (
                "{level:w}: user {user} sent {count:d} at {:ti}",
                f"INFO: user {word} sent {b} at {moment}",
            ),
            ("{:d},{:d},{:d},{name}", f"{a},{b},-{a + b},{word}"),
        ]
    )


work = [line() for _ in range(6000)]
began = time.process_time()
results = [parse.parse(form, text) for form, text in work]
seconds = time.process_time() - began
print(f"checksum {zlib.crc32(repr(results).encode()):08x}")
print(f"seconds: {seconds:.6f}")
