"""Which of the holdout's metrics decides, and in which direction."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import attrs

import kapso
from kapso_plugin_support.metric_names import suggested_direction

_SPLITS = re.compile(r"train(ing)?|val(id|idation)?|dev|test|eval|hold|held|(hold|held)?out|hidden")
_SPELLINGS = {"accuracy": "acc", "errors": "error", "err": "error", "perplexity": "ppl"}


@attrs.frozen
class Wish:
    """What the user wrote as `holdout_metric`: a name, or a name with its direction."""

    name: str
    direction: kapso.Direction | None = None

    @staticmethod
    def from_shorthand(value: Any) -> Any:
        if isinstance(value, str):
            return {"name": value}
        if isinstance(value, Mapping) and value.keys() != {"name", "direction"}:
            if len(value) != 1:
                raise ValueError("takes one name, or one `NAME: maximize` or `NAME: minimize`.")
            return dict(zip(("name", "direction"), *value.items(), strict=True))
        return value


@attrs.frozen
class Figure:
    name: str
    objective: kapso.Objective
    """With the figure's direction."""
    is_own: bool
    """Whether it is the campaign's own quantity, which has to gain."""
    contradicts: bool
    """Whether its name speaks against the campaign's direction, and the user stated none."""
    alike: tuple[str, ...] = ()
    """Unless the user chose: the others of its quantity, as `test_loss` is beside `val_loss`."""

    def __str__(self) -> str:
        way = "higher" if self.objective.direction == "maximize" else "lower"
        need = "improve on the baseline's" if self.is_own else "be no worse than the baseline's"
        return f"The holdout's {self.name} ({way} is better) has to {need}."


def _quantity(name: str) -> list[str]:
    words = re.findall(r"[a-z\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return [_SPELLINGS.get(word, word) for word in words if not _SPLITS.fullmatch(word)]


def figure_among(
    names: Collection[str], wish: Wish | None, objective: kapso.Objective
) -> Figure | None:
    """None if it is unclear which decides, or if the holdout lacks the one that is wished for."""
    alike = [name for name in names if _quantity(name) in ([], _quantity(objective.metric))]
    # Beside others, `test` may be a count, and `train_loss` is not of unseen inputs.
    sure = [name for name in alike if _quantity(name) and "train" not in name.lower()]
    usual = [objective.metric] if objective.metric in names else sure or list(names)
    found = [name for name in names if name.casefold() == wish.name.casefold()] if wish else usual
    if len(found) != 1:
        return None
    name, stated = found[0], wish.direction if wish else None
    suggested = None if name in alike else suggested_direction(name)
    direction = stated or suggested or objective.direction
    return Figure(
        name,
        kapso.Objective(metric=name, direction=direction),
        is_own=name in alike and direction == objective.direction,
        contradicts=not stated and direction != objective.direction,
        alike=tuple(other for other in sure if other != name and not wish),
    )
