"""No secret reaches an evaluation, a commit, a prompt or a stored file."""

import subprocess
from pathlib import Path

import pytest

import kapso
from kapso import secrets
from support import COUNTER, EVALUATE, INCREMENT, git, make_repo, write_files
from support.campaigns import Notices, Scripted, count_up, evolve, nodes

VALUE = "dummy-4f9a7c21e0b3d865"
PRIVATE = "-----BEGIN OPENSSH PRIVATE KEY-----\nZHVtbXk=\n-----END OPENSSH PRIVATE KEY-----\n"


@pytest.fixture(autouse=True)
def _own_key_files(monkeypatch):
    monkeypatch.setattr(secrets, "_from_files", set())


def stored():
    """Every file of the campaign, and every Git object, reachable or not."""
    command = ["git", "-C", "campaign", "cat-file", "--batch-all-objects", "--batch"]
    files = (p.read_bytes() for p in Path("campaign").rglob("*") if p.is_file())
    return b"".join([subprocess.check_output(command), *files]).decode(errors="replace")


def tracked(ref):
    return git("campaign", "ls-tree", "-r", "--name-only", ref).split()


def test_a_secret_is_known_by_a_word_of_its_name():
    secret = "GITHUB_PAT OPENAI_KEY_2 SECRET_KEY_BASE PGPASSWORD TOKEN hf_token DB_PASS MYSQL_PWD"
    plain = "PATH MAX_TOKENS PWD OLDPWD KEYMAP SSH_AUTH_SOCK GIT_ASKPASS GIT_CONFIG_KEY_0"
    named = [n for n in f"{secret} {plain}".split() if secrets.secrets_in({n: VALUE})]
    assert named == secret.split()


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("PIP_INDEX_URL", f"https://{VALUE}@host/simple", "https://[redacted]@host/simple"),
        ("REMOTE", f"https://{VALUE}:x@host", "https://[redacted]@host"),
        ("https_proxy", f"me:{VALUE}@host:3128", "me:[redacted]@host:3128"),
        ("HTTP_PROXY", "http://me:abc@host", "http://[redacted]@host"),
        ("FEED", f"https://host/?a=1&token={VALUE}", "https://host/?a=1&token=[redacted]"),
        ("DATABASE_URL", "postgres://postgres@host/db", "postgres://postgres@host/db"),
        ("KEY_FOLDER", "/usr/bin", "/usr/bin"),
    ],
)
def test_of_an_address_only_the_credentials_are_masked(name, value, shown):
    assert kapso.redact(value, secrets.secrets_in({name: value})) == shown


def test_an_evaluation_gets_addresses_and_the_secrets_that_pass_env_has_gained(monkeypatch):
    for name in ("GITHUB_PAT", "OPENAI_KEY_2", "PGPASSWORD"):
        monkeypatch.setenv(name, VALUE)
    monkeypatch.setenv("OWN_INDEX_URL", f"https://{VALUE}@host")
    evaluation = f"env; echo seen: $(env | grep -c dummy-4f); {EVALUATE}"
    evolve(eval_command=evaluation, pass_env=["GITHUB_PAT"])
    kapso.Kapso().resume("campaign", max_iterations=1, pass_env=["PGPASSWORD"])
    kapso.Kapso().resume("campaign", max_iterations=1)
    assert [node.metrics["seen"] for node in nodes()] == [2, 3, 3]
    assert VALUE not in stored()
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="pass_env"):
        evolve(eval_command=evaluation, pass_env=["OPENAI_KEY_2"], resume=True)


@pytest.mark.parametrize(
    "leak",
    [
        "echo KEY=$OPENAI_API_KEY > .env",
        'echo "# $OPENAI_API_KEY" >> notes.txt',
        "touch cache-$OPENAI_API_KEY",
        *(f"printf {user}$OPENAI_API_KEY | base64 > login" for user in ("", "a:", "me:", "api:")),
        "ln -s $OPENAI_API_KEY link",
        "printf '\\0%s' $OPENAI_API_KEY > a.bin; git add .; git commit -qm a; git branch mine",
    ],
)
def test_an_edit_with_a_secret_is_rejected_and_its_value_is_stored_nowhere(leak, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", VALUE)
    make_repo("repo", COUNTER | {"notes.txt": "old\n"})
    evolve(agent_command=f"{INCREMENT}; {leak}")
    assert nodes()[0].outcome == "rejected" and "OPENAI_API_KEY" in nodes()[0].error
    assert VALUE not in stored()


def test_the_repair_is_told_why_and_finds_the_rest_of_the_file(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", VALUE)

    def leak(request):
        count_up(request)
        write_files(request.workdir, {"client.py": f"paid = 1\nkey = '{VALUE}'\n"})

    def mend(request):
        file = request.workdir / "client.py"
        file.write_text(file.read_text().replace("'[redacted]'", "None"))

    evolve(coding_agent=(agent := Scripted(implement=leak, repair=mend)))
    assert "client.py holds the value of the secret OPENAI_API_KEY" in agent.prompts("repair")[0]
    assert git("campaign", "show", "node-0:client.py") == "paid = 1\nkey = None"
    assert nodes()[0].score == 1 and VALUE not in stored()


def test_an_edit_whose_file_for_secrets_was_left_out_is_measured_after_the_repair():
    def edit(request):
        count_up(request)
        write_files(request.workdir, {".env": "A=1\n"})

    evolve(coding_agent=(agent := Scripted(implement=edit, repair=lambda request: "It is gone.")))
    assert ".env is a file for secrets" in agent.prompts("repair")[0]
    assert nodes()[0].score == 1 and ".env" not in tracked("node-0")


def test_a_try_with_a_secret_is_rejected_and_its_value_is_stored_nowhere(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", VALUE)
    tried = "echo $OPENAI_API_KEY > key; kapso measure; rm key"
    evolve(agent_command=f"{INCREMENT}; {tried}")
    assert "key holds the value of the secret OPENAI_API_KEY" in nodes()[0].summary
    assert nodes()[0].score == 1 and VALUE not in stored()


def test_a_value_that_the_baseline_holds_or_a_plain_word_rejects_nothing(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "postgres")
    monkeypatch.setenv("SORT_KEY", "created_at")
    make_repo("repo", COUNTER | {"compose.yaml": "image: postgres\n"})
    evolve(agent_command=f"{INCREMENT}; echo $PGPASSWORD $SORT_KEY > query.sql")
    assert nodes()[0].score == 1 and "query.sql" in tracked("node-0")


def test_untracked_files_for_secrets_enter_no_campaign_and_their_values_are_masked():
    hidden = {".env": f'export A_TOKEN="{VALUE}"\r\n', "api/.env.local": "", "deploy": PRIVATE}
    plain = {".env.example": "A_TOKEN=\n", "ca.pem": "-----BEGIN CERTIFICATE-----\n"}
    write_files("plain", COUNTER | hidden | plain)
    write_files("suite", {".env": VALUE, "cases.txt": ""})
    evolve(
        initial_repo="plain",
        eval_dir="suite",
        eval_command=f"cat {Path('plain/.env').absolute()}; {EVALUATE}",
        on_event=(said := Notices()),
    )
    assert tracked("main") == sorted([*COUNTER, *plain, "kapso_evaluation/cases.txt"])
    assert said.mention("api/.env.local", "--link") and VALUE not in stored()


def test_an_artifact_with_a_secret_is_not_kept(monkeypatch):
    monkeypatch.setenv("A_TOKEN", VALUE)
    options = {"pass_env": ["A_TOKEN"], "artifact": ["*.log"], "on_event": (said := Notices())}
    evolve(eval_command=f"env > run.log; {EVALUATE}", **options)
    assert said.mention("run.log", "A_TOKEN") and VALUE not in stored()
