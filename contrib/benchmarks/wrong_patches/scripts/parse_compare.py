"""Prints what parse makes of mutations of its tests' formats and texts."""

import ast

import parse
from mutations import CASES, draw, mutated, nodes_of_tests, texts_among

arguments = (texts_among(n.args) for n in nodes_of_tests() if isinstance(n, ast.Call))
pairs = sorted({(a[0], a[1]) for a in arguments if len(a) > 1 and "{" in a[0]})
forms, texts = zip(*pairs, strict=True)

for _ in range(CASES):
    form, text = draw.choice(pairs)
    form = mutated(form, forms) if draw.random() < 0.3 else form
    text, exact = mutated(text, texts), draw.random() < 0.3
    name = draw.choice(["parse", "parse", "search", "findall"])
    found: list[object] = [name, form, text, exact]
    try:
        result = getattr(parse, name)(form, text, case_sensitive=exact)
        results = (
            [one for _, one in zip(range(9), result, strict=False)]
            if name == "findall"
            else [result]
        )
        found += [one and (one.fixed, one.named, one.spans) for one in results]
    except Exception as error:
        found.append(error)
    print(ascii(found))
