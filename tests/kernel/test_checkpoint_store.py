import json
import os

import attrs
import pytest
from hypothesis import given, strategies as st

import kapso
from kapso.checkpoint.encoding import ListEncoder

finite = st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | finite | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
json_objects = st.dictionaries(st.text(), json_values, max_size=3)


def checkpoint(**fields):
    usual = {
        "strategy_type": "mine",
        "goal": "g",
        "config_fingerprint": kapso.fingerprint({"a": 1}),
    }
    return kapso.RunCheckpoint(**usual | fields)


@given(goal=st.text(), feedback=st.none() | st.text(), state=json_objects)
def test_a_checkpoint_comes_back_as_it_was_saved(tmp_path_factory, goal, feedback, state):
    store = kapso.CheckpointStore(tmp_path_factory.getbasetemp() / "round-trip")
    store.save(saved := checkpoint(goal=goal, current_feedback=feedback, strategy_state=state))
    assert store.load() == saved


@given(score=finite, text=st.text(), data=json_objects, metrics=st.dictionaries(st.text(), finite))
def test_a_node_comes_back_from_json(score, text, data, metrics):
    node = kapso.SearchNode(node_id=1, score=score, spare_ideas=(text,), data=data, metrics=metrics)
    assert kapso.SearchNode.from_dict(json.loads(json.dumps(node.to_dict()))) == node


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 200), st.text()), max_size=8))
def test_a_list_that_is_encoded_in_parts_is_always_the_present_list(edits):
    encode, items = ListEncoder(lambda item: item), [f"a,\n{n}" for n in range(130)]
    for start, end, text in [(0, 0, ""), *edits]:
        items[start:end] = [text]
        assert json.loads(b"".join(encode(items).chunks)) == items


def test_a_replacement_that_is_interrupted_leaves_the_previous_checkpoint(monkeypatch):
    store = kapso.CheckpointStore("here")
    store.save(first := checkpoint())

    def interrupt(source, target):
        assert os.path.dirname(source) == os.path.dirname(target)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.save(checkpoint(completed_iterations=1))
    assert store.load() == first and os.listdir("here/.kapso") == ["run_state.json"]


@pytest.mark.parametrize("value", [float("nan"), {1}, object()])
def test_state_that_is_not_json_is_not_saved(value):
    with pytest.raises(ValueError):
        kapso.CheckpointStore("here").save(checkpoint(strategy_state={"x": value}))
    assert not os.path.exists("here")


def test_a_host_validates_a_resume_with_its_own_fingerprint():
    assert kapso.fingerprint({"a": 1, "b": 2}) == kapso.fingerprint({"b": 2, "a": 1})
    same = {"goal": "g", "strategy_type": "mine", "config_fingerprint": kapso.fingerprint({"a": 1})}
    kapso.validate_resume(checkpoint(), **same)
    for key in same:
        with pytest.raises(kapso.RunCheckpointIncompatibleError, match=key):
            kapso.validate_resume(checkpoint(), **same | {key: "other"})
    with pytest.raises(kapso.RunCheckpointCompletedError):
        kapso.validate_resume(attrs.evolve(checkpoint(), status="completed"), **same)
