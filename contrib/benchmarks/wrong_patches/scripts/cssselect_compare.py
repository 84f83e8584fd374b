"""Prints what cssselect makes of mutations of its tests' selectors."""

import ast

import cssselect
from mutations import CASES, draw, mutated, nodes_of_tests, texts_among

calls = (node for node in nodes_of_tests() if isinstance(node, ast.Call))
selectors = sorted({text for call in calls for text in texts_among(call.args) if len(text) < 100})
translators = [cssselect.GenericTranslator(), cssselect.HTMLTranslator()]

for _ in range(CASES):
    css, translator = mutated(draw.choice(selectors), selectors), draw.choice(translators)
    found: list[object] = [css]
    try:
        found += [(one, one.canonical(), one.specificity()) for one in cssselect.parse(css)]
        found.append(translator.css_to_xpath(css))
    except Exception as error:
        found.append(error)
    print(ascii(found))
