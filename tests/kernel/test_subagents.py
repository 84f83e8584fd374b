"""Delegation, continuation, admission and limits."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, strategies as st

import kapso
from kapso import AgentResult, Usage
from kapso.subagents import (
    Limits,
    Profile,
    SubagentAdmissionError,
    SubagentRegistry,
    SubagentRunError,
    SubagentStateError,
    profiles_from_settings,
)
from support import ROOT, wait_for

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


class Scripted(kapso.Agent):
    """Fails on the task `fail`, holds on `hold` until released, and otherwise gives `reply`."""

    def __init__(self, **reply):
        self.reply = {"text": "done", "usage": Usage(0.25, 30, 10), **reply}
        self.requests, self.release = [], threading.Event()

    def run(self, request):
        self.requests.append(request)
        if request.prompt.endswith("hold"):
            kapso.current_step().report(Usage(cost=0.5))
            while not self.release.wait(0.002):
                kapso.current_step().check()
        if request.prompt.endswith("fail"):
            return AgentResult(error="it broke", usage=Usage(0.25))
        return AgentResult(**self.reply)


def registry_of(agent, **limits):
    profiles = [
        Profile("lead", subagents=["child"]),
        Profile("other", subagents=["child"]),
        Profile("child", agent, subagents=["child"], instructions="Be brief."),
    ]
    return SubagentRegistry(profiles, limits=Limits(**limits))


def refusal(call, *arguments, **options):
    with pytest.raises(SubagentAdmissionError) as caught:
        call(*arguments, **options)
    return caught.value.reason


def test_a_command_is_continued_with_its_own_resume_state(tmp_path):
    command = (
        'cat; if [ -s "$KAPSO_RESUME_STATE" ]; then cat "$KAPSO_RESUME_STATE"; fi; '
        """echo '{"resume_state": "session-7"}' > "$KAPSO_RESULT" """
    )
    with registry_of({"type": "command", "params": {"command": command}}) as registry:
        lead = registry.as_profile("lead")
        first = lead.delegate_task("child", "List the evidence.")
        second = lead.continue_subagent(first.run_id, "Here is the log.")
    assert (first.subagent, first.final_result) == ("child", first.task_summary)
    assert "Be brief.\n\nList the evidence." in first.final_result
    assert second.run_id != first.run_id
    assert "session-7" in second.final_result and "evidence" not in second.final_result


def test_native_resume_comes_with_the_earlier_turns_in_reserve():
    agent = Scripted(resume_state={"id": 1})
    lead = registry_of(agent).as_profile("lead")
    lead.continue_subagent(lead.delegate_task("child", "first").run_id, "second")
    lead.delegate_task("child", "third")
    _, second, third = agent.requests
    assert (second.role, second.prompt, second.resume_state) == ("subagent", "second", {"id": 1})
    assert all(part in second.fallback_prompt for part in ("Be brief.", "first", "done", "second"))
    assert (third.prompt, third.resume_state) == ("Be brief.\n\nthird", None)
    assert not third.scratch_dir.exists()


def test_eight_turns_complete_with_bounded_prompts_and_a_ninth_is_refused():
    agent = Scripted(text="r" * 100_000)
    lead = registry_of(agent).as_profile("lead")
    run_id = lead.delegate_task("child", "opening " + "t" * 100_000).run_id
    with pytest.raises(SubagentRunError):
        lead.continue_subagent(run_id, "a failed turn does not count: fail")
    for turn in range(2, 9):
        run_id = lead.continue_subagent(run_id, f"step {turn}").run_id
    assert refusal(lead.continue_subagent, run_id, "more") == "turn_limit"
    last = agent.requests[-1].prompt
    assert len(last) < 50_000 and "opening" in last and "step 7" in last and "fail" not in last


def test_each_admission_rule_has_its_reason():
    agent = Scripted()
    with registry_of(agent) as registry:
        lead = registry.as_profile("lead")
        first = lead.delegate_task("child", "one").run_id
        second = lead.continue_subagent(first, "two").run_id
        held = lead.continue_subagent(second, "hold", background=True).run_id
        assert refusal(lead.continue_subagent, "run-0", "x") == "unknown_run"
        assert refusal(lead.continue_subagent, first, "x") == "stale_run"
        assert refusal(lead.continue_subagent, held, "x") == "not_completed"
        assert refusal(lead.continue_subagent, second, "x") == "continuation_active"
        assert refusal(lead.delegate_task, "other", "x") == "child_not_allowed"
        for stranger in registry.as_profile("other"), registry.as_profile("lead", scope="2"):
            assert refusal(stranger.continue_subagent, second, "x") == "not_owner"
            for call in stranger.subagent_status, stranger.wait_subagent, stranger.cancel_subagent:
                assert refusal(call, held) == "not_owner"
        assert lead.subagent_status(held).status in ("pending", "running")


@pytest.mark.parametrize(
    ("limits", "continuing", "admitted", "reason"),
    [
        ({}, True, 1, "continuation_active"),
        ({"starts": 4}, False, 3, "start_budget"),
        ({"concurrency": 2}, False, 2, "concurrency"),
    ],
)
def test_racing_threads_are_admitted_exactly(limits, continuing, admitted, reason):
    with registry_of(Scripted(), **limits) as registry, ThreadPoolExecutor(12) as pool:
        lead, barrier = registry.as_profile("lead"), threading.Barrier(12)
        first = lead.delegate_task("child", "one").run_id

        def race(_):
            barrier.wait()
            try:
                if continuing:
                    return lead.continue_subagent(first, "hold", background=True).status
                return lead.delegate_task("child", "hold", background=True).status
            except SubagentAdmissionError as error:
                return error.reason

        outcomes = list(pool.map(race, range(12)))
    assert (outcomes.count("pending"), outcomes.count(reason)) == (admitted, 12 - admitted)


@given(st.lists(st.tuples(st.integers(-1, 12), st.booleans(), st.integers(0, 5)), max_size=30))
def test_admission_follows_the_rules_for_any_sequence_of_calls(calls):
    registry, runs = registry_of(Scripted(), starts=14), []
    for back, foreign, luck in calls:
        caller = registry.as_profile("other" if foreign and back >= 0 else "lead")
        previous = runs[-1 - back % 2 * back % len(runs)] if runs and back >= 0 else None
        turns, expected = [], "start_budget" if len(runs) == 14 else None
        if previous:
            target, turns = previous
            if foreign:
                expected = "not_owner"
            elif target not in turns:
                expected = "not_completed"
            elif target != turns[-1]:
                expected = "stale_run"
            elif len(turns) == 8:
                expected = "turn_limit"
            call = caller.continue_subagent
        else:
            target, call = "child", registry.as_profile("lead").delegate_task
        if expected:
            assert refusal(call, target, "go") == expected
        elif luck:
            turns.append(call(target, "go").run_id)
            runs.append((turns[-1], turns))
        else:
            with pytest.raises(SubagentRunError, match="it broke") as caught:
                call(target, "fail")
            runs.append((caught.value.run_id, turns))


def test_a_background_run_is_awaited_and_a_wait_can_time_out():
    agent = Scripted()
    with registry_of(agent) as registry:
        lead = registry.as_profile("lead")
        handle = lead.delegate_task("child", "hold", background=True)
        with pytest.raises(TimeoutError):
            lead.wait_subagent(handle.run_id, timeout=0.01)
        agent.release.set()
        assert lead.wait_subagent(handle.run_id).final_result == "done"
        assert lead.cancel_subagent(handle.run_id).status == "completed"


def test_a_cancelled_continuation_is_paid_for_and_frees_the_conversation():
    agent = Scripted()
    with registry_of(agent, cost=2) as registry:
        lead = registry.as_profile("lead")
        first = lead.delegate_task("child", "one").run_id
        held = lead.continue_subagent(first, "hold", background=True).run_id
        wait_for(lambda: len(agent.requests) == 2)
        assert lead.cancel_subagent(held).status == "cancelled"
        with pytest.raises(SubagentRunError) as caught:
            lead.wait_subagent(held)
        lead.continue_subagent(first, "again")
    assert (caught.value.run_id, caught.value.status) == (held, "cancelled")
    assert agent.requests[-1].max_cost == 1.25


def test_runs_stop_with_the_delegating_step_their_scope_or_the_registry():
    with registry_of(Scripted()) as registry:
        callers = [registry.as_profile("lead", scope=name) for name in "abc"]
        with kapso.StepScope().entered() as step:
            runs = [callers[0].delegate_task("child", "hold", background=True).run_id]
        runs += [c.delegate_task("child", "hold", background=True).run_id for c in callers[1:]]
        step.cancel()
        wait_for(lambda: callers[0].subagent_status(runs[0]).status == "cancelled")
        registry.drop_scope("b")
        assert refusal(callers[1].subagent_status, runs[1]) == "unknown_run"
        assert callers[2].subagent_status(runs[2]).status in ("pending", "running")
    assert callers[2].subagent_status(runs[2]).status == "cancelled"
    with pytest.raises(SubagentStateError, match="closed"):
        callers[2].delegate_task("child", "late")


@pytest.mark.parametrize(
    "agent", [Scripted(), {"type": "command", "params": {"command": "sleep 99"}}]
)
def test_a_run_past_the_time_limit_is_timed_out(agent):
    lead = registry_of(agent, time=0.05).as_profile("lead")
    with pytest.raises(SubagentRunError) as caught:
        lead.delegate_task("child", "hold")
    assert lead.subagent_status(caught.value.run_id).status == "timed_out"


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"starts": 2}, "start_budget"),
        ({"cost": 0.5}, "usage_budget"),
        ({"tokens": 80}, "usage_budget"),
    ],
)
def test_continuations_use_the_budgets_and_rejected_requests_do_not(limits, reason):
    lead = registry_of(Scripted(), **limits).as_profile("lead")
    first = lead.delegate_task("child", "one").run_id
    assert refusal(lead.delegate_task, "nobody", "x") == "child_not_allowed"
    for task, schema, cause in [
        (" ", None, "must be text"),
        ("x" * 2_000_000, None, "limit"),
        ("x", {"type": "integr"}, "final_schema"),
        ("x", {"items": {"$ref": "#/$defs/gone"}}, "not within it"),
        ("x", {"$ref": "other.json"}, "not within it"),
    ]:
        with pytest.raises(kapso.ConfigurationError, match=cause):
            lead.continue_subagent(first, task, schema)
    second = lead.continue_subagent(first, "two").run_id
    assert refusal(lead.continue_subagent, second, "three") == reason


def test_an_unknown_cost_is_not_taken_for_free():
    lead = registry_of(Scripted(usage=Usage()), cost=5).as_profile("lead")
    lead.delegate_task("child", "one")
    assert refusal(lead.delegate_task, "child", "two") == "usage_budget"


def test_retention_forgets_the_conversation_that_was_idle_longest():
    with registry_of(Scripted(), retention=2) as registry:
        lead = registry.as_profile("lead")
        held = lead.delegate_task("child", "hold", background=True).run_id
        first, second = (lead.delegate_task("child", "go").run_id for _ in range(2))
        lead.continue_subagent(first, "again")
        lead.delegate_task("child", "third")
        assert refusal(lead.continue_subagent, second, "x") == "unknown_run"
        assert lead.subagent_status(first).status == "completed"
        assert lead.cancel_subagent(held).status == "cancelled"


def test_nested_runs_obey_the_depth_and_stay_read_only_below_an_unmetered_run():
    seen = []

    def launch(call):
        seen.append((call.profile.name, call.request.read_only))
        try:
            return AgentResult(text=call.caller.delegate_task("child", "deeper").final_result)
        except SubagentAdmissionError as error:
            return AgentResult(text=error.reason)

    profiles = [
        Profile("host", subagents="ideate"),
        Profile("ideate", subagents=["child"], read_only=True),
        Profile("child", subagents=["child"]),
    ]
    registry = SubagentRegistry(profiles, limits={"depth": 2, "starts": 3, "concurrency": 2})
    host = registry.as_profile("host", launch=launch, metered=False)
    first = host.delegate_task("ideate", "")
    assert first.final_result == "depth"
    assert seen == [("ideate", True), ("child", True), ("child", True)]
    assert host.continue_subagent(first.run_id, "").final_result == "start_budget"
    assert refusal(host.continue_subagent, first.run_id, "") == "stale_run"


@pytest.mark.parametrize(
    ("error", "status"),
    [(kapso.RunStoppedError("log in"), "failed"), (kapso.StepCancelled(), "cancelled")],
)
def test_what_a_launch_raises_marks_the_run_and_reaches_the_caller(error, status):
    def launch(call):
        raise error

    ended = []
    profiles = [Profile("lead", subagents=["child"]), Profile("child")]
    registry = SubagentRegistry(profiles, on_finished=lambda *facts: ended.append(facts))
    with pytest.raises(type(error)) as caught:
        registry.as_profile("lead", scope="4", launch=launch).delegate_task("child", "go")
    [(scope, record, metered)] = ended
    assert caught.value is error and (scope, record["status"], metered) == ("4", status, True)
    assert record == registry.export_run(record["run_id"])


def test_an_agent_that_raises_gives_a_failed_run():
    lead = registry_of(Scripted(no_such_field=1)).as_profile("lead")
    with pytest.raises(SubagentRunError) as caught:
        lead.delegate_task("child", "go")
    assert lead.subagent_status(caught.value.run_id).error.startswith("TypeError")


@pytest.mark.parametrize(
    "reply",
    [
        {"result": {"n": 3}},
        {"text": '\ufeff {"n": 3}\r\n'},
        {"text": 'Run:\n```sh\nls {a,b}\n```\nSo:\r\n```json\r\n{"n": 3}\r\n```\r\nBye.'},
        {"text": 'With {braces} and {"other": 1}, the answer is {"n": 3}. Done }'},
    ],
)
def test_a_result_is_found_in_the_forms_that_models_write(reply):
    lead = registry_of(Scripted(**reply)).as_profile("lead")
    assert lead.delegate_task("child", "count", COUNT).final_result == {"n": 3}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"result": {"n": "3"}}, r"at \$\.n"),
        ({"text": "three"}, "no JSON"),
        ({"text": '{"n": 1, "x": NaN}'}, "must be JSON"),
        ({"text": '{"cut": {"n": 3}, "off'}, "no JSON"),
        ({"text": "[" * 100_000}, "recursion"),
    ],
)
def test_a_result_that_misses_the_schema_fails_the_run(reply, cause):
    lead = registry_of(Scripted(**reply)).as_profile("lead")
    with pytest.raises(SubagentRunError, match=cause) as caught:
        lead.delegate_task("child", "count", COUNT)
    assert refusal(lead.continue_subagent, caught.value.run_id, "x") == "not_completed"


def test_profiles_are_read_from_settings():
    settings = {
        "lead": {"subagents": ["a"]},
        "a": {"agent": "command", "read_only": True},
        "b": None,
    }
    assert profiles_from_settings(settings) == [
        Profile("lead", subagents=["a"]),
        Profile("a", {"type": "command"}, read_only=True),
        Profile("b"),
    ]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lead": {"subagent": []}}, "'profiles.lead.subagent'. Did you mean 'subagents'"),
        ({"lead": {"subagents": ["chld"]}, "child": {}}, "Did you mean 'child'"),
        ({"leader": {}}, "no profile 'lead'. Did you mean 'leader'"),
        ({"lead": {"subagents": ["child"]}, "child": {}}, "'profiles.child.agent' is missing"),
        ({"lead": {"subagents": ["child"]}, "child": {"agent": "comand"}}, "mean 'command'"),
    ],
)
def test_a_bad_profile_is_named(settings, cause):
    with pytest.raises(kapso.ConfigurationError, match=cause):
        registry = SubagentRegistry(profiles_from_settings(settings))
        registry.as_profile("lead").delegate_task("child", "go")


def test_the_example_in_the_manual_runs():
    page = (ROOT / "docs" / "subagents.md").read_text()
    exec(page.split("```python\n")[1].split("```")[0], {})
