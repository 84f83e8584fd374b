import logging
import math

import pytest

import kapso
from kapso.testing import AgentContract
from kapso_agent_optuna import OptunaAgent
from support import write_files

MARKED = "0.9 # tune: 1e-4..1 log\n9 # tune: 1..9\na # tune: a | b\n"


class TestContract(AgentContract):
    @pytest.fixture
    def agent(self):
        return OptunaAgent()


def search(folder, text, loss, steps, **params):
    """Minimize from the baseline. Returns the values that each candidate wrote."""
    agent, history, trail = OptunaAgent(params), [], []

    def read():
        return tuple(line.split()[0] for line in (folder / "p").read_text().splitlines())

    write_files(folder, {"p": text})
    objective = kapso.Objective(direction="minimize", baseline_score=loss(*read()))
    for node_id in range(steps):
        result = agent.run(
            kapso.AgentRequest(
                role="implement",
                prompt="",
                workdir=write_files(folder, {"p": text}),
                scratch_dir=folder.parent,
                seed=2**40 + node_id,
                objective=objective,
                history=history,
            )
        )
        assert (result.error, result.usage.cost) == (None, 0)
        trail.append(read())
        attempt = {"node_id": node_id, "parent_node_id": None, "state": result.state}
        history.append(kapso.Attempt(score=loss(*read()), **attempt))
    return trail


def loss(rate, depth, kind):
    return abs(math.log10(float(rate)) + 3) + abs(int(depth) - 3) / 4 + (kind == "a")


def test_it_learns_from_the_history_where_random_sampling_does_not(tmp_path):
    learned, blind = (
        sum(loss(*values) for values in search(tmp_path, MARKED, loss, 40, sampler=sampler)[25:])
        for sampler in ("tpe", "random")
    )
    assert learned < blind / 1.5


def test_it_turns_away_from_values_that_fail(tmp_path):
    def fragile(x):
        return None if float(x) > 3 else 1.0

    trail = search(tmp_path, "1.0 # tune: 0..10", fragile, 30)
    assert sum(fragile(*values) is not None for values in trail[15:]) > 9


def test_the_seed_fixes_the_search_and_nothing_is_logged(tmp_path, caplog):
    import optuna

    logger = logging.getLogger(optuna.__name__)
    logger.addHandler(caplog.handler)
    try:
        first, second = (search(tmp_path, MARKED, loss, 4, startup_trials=2) for _ in range(2))
    finally:
        logger.removeHandler(caplog.handler)
    assert first == second != search(tmp_path, MARKED, loss, 4)
    assert not caplog.records


def test_it_tries_each_choice_once_and_then_changes_nothing(tmp_path):
    trail = search(tmp_path, "a # tune: a | b | c", ord, 3, startup_trials=0)
    assert sorted(trail[:2]) == [("b",), ("c",)] and trail[2] == ("a",)


def test_history_that_no_longer_fits_the_markers_is_left_out(tmp_path):
    states = [OptunaAgent.State(values) for values in ({"p:1": 7}, {"p:1": "a"}, {"q:1": 2})]
    request = kapso.AgentRequest(
        role="implement",
        prompt="",
        workdir=write_files(tmp_path, {"p": "1 # tune: 1..2"}),
        scratch_dir=tmp_path.parent,
        history=[kapso.Attempt(node_id=0, parent_node_id=None, score=1.0, state=s) for s in states],
    )
    assert OptunaAgent().run(request).text == "Changed p:1 from 1 to 2."


def test_a_malformed_marker_makes_it_unusable():
    availability = OptunaAgent().availability(kapso.AgentProbe(files={"a": b"1 # tune: 4..0"}))
    assert not availability.usable and "a, line 1" in availability.message
