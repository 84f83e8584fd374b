"""Translates the selectors of a made-up scraping job."""

import os
import random
import time
import zlib

import cssselect

draw = random.Random(int(os.environ.get("KAPSO_SEED", "0")))
TAGS = ["div", "a", "span", "li", "ul", "td", "p", "section", "h2", "img"]
WORDS = ["item", "price", "nav", "main", "title", "card", "row", "active", "footer", "link"]


def name() -> str:
    return "-".join(draw.sample(WORDS, draw.randint(1, 2)))


def compound() -> str:
    rest = [f".{name()}"] * 4 + [f"#{name()}", "", f'[data-{name()}="{name()}"]']
    rest += [draw.choice([":first-child", f":nth-child({draw.randint(1, 5)})", ":not(.hidden)"])]
    return draw.choice(TAGS) + draw.choice(rest)


selectors = [
    draw.choice([" ", " ", " > "]).join(compound() for _ in range(draw.randint(1, 4)))
    for _ in range(400)
]
work = draw.choices(selectors, k=4000)
translator = cssselect.HTMLTranslator()
began = time.process_time()
results = [translator.css_to_xpath(css) for css in work]
seconds = time.process_time() - began
print(f"checksum {zlib.crc32(repr(results).encode()):08x}")
print(f"seconds: {seconds:.6f}")
