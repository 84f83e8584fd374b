"""Shows a Jupyter notebook without its outputs, and puts them back after an edit."""

import difflib
import json
import re
from typing import Any

from kapso_plugin_support.replies import parse_json

_Cell = dict[str, Any]


def _read(content: bytes) -> dict[str, Any] | None:
    match notebook := parse_json(content):
        case {"cells": list(cells)} if all(isinstance(cell, dict) for cell in cells):
            return dict(notebook)
    return None


def _written(notebook: dict[str, Any], like: bytes) -> bytes:
    """In the layout of `like`, so that the diff has only the edit."""
    indent = re.match(rb'\s*\{\r?\n([ \t]*)"', like)
    escaped = like.isascii() and re.search(rb"\\u(?!00[01])[0-9a-f]{4}", like) is not None
    text = json.dumps(notebook, indent=indent[1].decode() if indent else None, ensure_ascii=escaped)
    text += "\n" * like.endswith(b"\n")
    return text.replace("\n", "\r\n" if b"\r\n" in like else "\n").encode(errors="backslashreplace")


def without_outputs(name: str, content: bytes) -> bytes:
    """What the model sees and edits of a file, which is all of it unless it is a notebook."""
    if not name.endswith(".ipynb") or not (notebook := _read(content)):
        return content
    whole = json.dumps(notebook)
    for cell in notebook["cells"]:
        cell.pop("attachments", None)
        if "outputs" in cell:
            cell["outputs"] = []
    if isinstance(notebook.get("metadata"), dict):
        notebook["metadata"] = {k: v for k, v in notebook["metadata"].items() if k != "widgets"}
    return content if json.dumps(notebook) == whole else _written(notebook, content)


def _source(cell: _Cell) -> str:
    source = cell.get("source")
    return "".join(map(str, source)) if isinstance(source, list) else str(source)


def _pairs(old: list[_Cell], new: list[_Cell]) -> dict[int, int]:
    """For each new cell the old one that it was: by id, by source, and then by likeness."""
    pairs: dict[int, int] = {}
    free = dict(enumerate(old))
    for key in (lambda cell: cell.get("id"), _source):
        for index, cell in enumerate(new):
            if index not in pairs and (wanted := key(cell)) is not None:
                same = next((i for i, other in free.items() if key(other) == wanted), None)
                if same is not None:
                    pairs[index] = same
                    del free[same]
    left = [index for index in range(len(new)) if index not in pairs]
    if len(left) == len(free):
        return pairs | dict(zip(left, free, strict=True))
    ratios = [
        (difflib.SequenceMatcher(None, _source(new[i]), _source(other)).quick_ratio(), i, j)
        for i in left
        for j, other in free.items()
    ]
    for _, i, j in sorted(ratios, reverse=True):
        if i not in pairs and free.pop(j, None) is not None:
            pairs[i] = j
    return pairs


def with_outputs(name: str, edited: bytes, original: bytes) -> bytes:
    """`edited` with what the model was not shown. Raises ValueError if it broke the notebook."""
    if not name.endswith(".ipynb") or not (before := _read(original)):
        return edited
    if not (after := _read(edited)):
        json.loads(edited)  # for the place of the mistake
        raise ValueError("it has no list of cells")
    shown = without_outputs(name, original)
    if shown == original:
        return edited
    if after == _read(shown):
        return original
    for index, earlier in _pairs(before["cells"], after["cells"]).items():
        cell, was = after["cells"][index], before["cells"][earlier]
        if cell.get("cell_type") == was.get("cell_type"):
            cell |= {key: was[key] for key in ("outputs", "attachments") if key in was}
            after["cells"][index] = {key: cell[key] for key in was if key in cell} | cell
    match before, after.setdefault("metadata", {}):
        case {"metadata": {"widgets": widgets}}, dict(metadata):
            metadata["widgets"] = widgets
    return _written(after, original)
