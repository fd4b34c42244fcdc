import json
from pathlib import Path

import pytest
from training.small_runs import contents, metrics, run_python, small, small_ppo, toy, write_config
from typer.testing import CliRunner

from swath import __version__
from swath.cli import app
from swath.files.documents import read_document


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def swath(command, status=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def refusal(command):
    """The one line that a command prints as it exits with status 2, having changed no file."""
    before, result = contents(Path()), swath(command, status=2)
    assert (result.stdout, contents(Path())) == ("", before)
    (line,) = result.stderr.splitlines()
    return line


def test_train_says_its_preset_its_progress_its_evaluation_and_its_folder():
    result = swath("train --env CartPole-v1 --steps 1e2 --seed 3 --set framework=torch --set algorithm.epochs=1")
    (folder,) = Path("runs").iterdir()
    assert all(part in result.stderr for part in ("the CartPole-v1 preset", "return", "steps/s"))
    assert "over 20 episodes" in result.stdout
    assert result.stdout.endswith(f"Run folder: {folder}\n")
    config = read_document(folder / "config.yaml").data
    assert (config["seed"], config["stop"]["steps"], config["algorithm"]["epochs"]) == (3, 100, 1)


def test_runs_without_a_named_folder_each_get_their_own():
    write_config(Path("a.yaml"), small())
    for _ in range(3):
        swath("train a.yaml")
    assert len(list(Path("runs").iterdir())) == 3


def test_resume_goes_on_to_a_new_total_in_a_folder_that_was_moved():
    write_config(Path("a.yaml"), small(steps=32))
    swath("train a.yaml --out a")
    Path("a").rename("b")
    assert "from step 32" in swath("resume b --steps 6.4e1").stderr
    assert [line["env_steps"] for line in metrics(Path("b"))] == [16, 32, 48, 64]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "algorithm:\n  gamma: 0.9\n  learnig_rate: 1",
            "a.yaml:4: unknown key algorithm.learnig_rate; did you mean learning_rate?",
        ),
        ("samplng: {workers: 2}", "a.yaml:2: unknown key samplng; did you mean sampling?"),
        ("sampling:\n  ray: {adress: x}", "a.yaml:3: unknown key sampling.ray.adress; did you mean address?"),
        (
            "algorithm:\n  learning_rate:\n    start: 1\n    ned: 0",
            "a.yaml:5: unknown key algorithm.learning_rate.ned; did you mean end?",
        ),
        ("algorithm:\n  clip_range: {start: 1}", "a.yaml:3: algorithm.clip_range.end is missing"),
        ("algorithm: pppo", "a.yaml:2: unknown algorithm pppo; did you mean ppo?"),
        ("algorithm: [ppo]", "a.yaml:2: an algorithm is a name"),
        ("framework: pytorch", "a.yaml:2: unknown framework pytorch; did you mean torch?"),
        ("preset: CartPole", "a.yaml:2: ppo has no preset CartPole; did you mean CartPole-v1?"),
        ("seed: 1\nseed: 2", "a.yaml:3:"),
        ("seed: -1", "a.yaml:2: seed should be greater than or equal to 0, not -1"),
        ("seed: true", "a.yaml:2: seed: should be a number, not true"),
        ("stop: {steps: 1.5}", "a.yaml:2: stop.steps should be a whole number, not 1.5"),
        ("stop: 1000", "a.yaml:2: stop should be a mapping, not 1000"),
        ("algorithm: {gamma: 1.1}", "a.yaml:2: algorithm.gamma should be less than or equal to 1, not 1.1"),
        ("algorithm: {learning_rate: fast}", "a.yaml:2: algorithm.learning_rate should be a number, not 'fast'"),
        ("algorithm: {learning_rate: .nan}", "a.yaml:2: algorithm.learning_rate should be"),
        ("network: {hidden: 64}", "a.yaml:2: network.hidden should be a list, not 64"),
        ("network:\n  hidden:\n  - 64\n  - 0", "a.yaml:5: network.hidden.1 should be greater than or equal to 1"),
        ("network: [64, 64]", "network"),
        ("network: {critic_only: [secret]}", "secret"),
        ("connectors: normalize", "a.yaml:2: connectors should be a list"),
        ("connectors: [normalise]", "unknown connector normalise; did you mean normalize?"),
        ("connectors: [{history: {observation: 2}}]", "did you mean observations?"),
        ("hooks: [no_such_module:hook]", "no module no_such_module"),
        ("sampling: {worker_class: 3}", "worker_class"),
        ("init_from: nowhere", "there is no policy at nowhere"),
        ("environment_parameters: {gravty: 3}", "did you mean gravity?"),
        ("sampling: {keep_infos: false}\nlogging: {info_keys: [a]}", "keep_infos"),
        ("preset: none\nstop: {seconds: 1}\nalgorithm: {clip_range: {start: 1, end: 0}}", "a.yaml:4: the schedule of"),
        ("stop: {steps: 1", "a.yaml:"),
    ],
)
def test_a_bad_config_gets_one_message_that_places_it(text, expected):
    Path("a.yaml").write_text(f"env: CartPole-v1\n{text}\n")
    assert expected in refusal("train a.yaml --set device=cpu" + " --set framework=torch" * ("framework" not in text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "no env is given"),
        ("- CartPole-v1", "a config is a mapping"),
        ("evn: CartPole-v1", "a.yaml:1: unknown key evn; did you mean env?"),
        ("env: {name: CartPole-v1}", "a.yaml:1: unknown key env.name"),
        ("env: 3", "env must be an id"),
        ("env: {id: CartPole-v1, kwargs: {colour: red}}", "colour"),
        ("env: {id: CartPole-v1, wrappers: [TimeLimt]}", "did you mean TimeLimit?"),
        ("env: {id: Pendulum-v1, vector: true}", "no vector implementation"),
        ("env: training.small_runs:text_env", "Text"),
    ],
)
def test_a_bad_env_gets_one_message(text, expected):
    Path("a.yaml").write_text(text)
    assert expected in refusal("train a.yaml")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train", "--env"),
        ("train missing.yaml", "missing.yaml"),
        ("train --env Cartpole-v1", "did you mean CartPole-v1?"),
        ("train --env LunarLander-v2", "did you mean LunarLander-v3?"),
        ("train --env CartPole-v1 --algo PPO2", "did you mean ppo?"),
        ("train --env CartPole-v1 --steps 0", "stop.steps"),
        ("train --env CartPole-v1 --steps many", "stop.steps should be a whole number, not 'many'"),
        ("train --env CartPole-v1 --set seed", "dotted.key=value"),
        ("train --env CartPole-v1 --set seed.x=1", "seed should be a whole number"),
        ("train --env CartPole-v1 --set algorithm.epoch=1", "did you mean epochs?"),
        ("train --env CartPole-v1 --set learning_rate=1e-3", "algorithm.learning_rate"),
        ("train --env CartPole-v1 --set network.hidden=[1,", "[1,"),
        ("train --env CartPole-v1 --sampler missing.yaml", "missing.yaml"),
        ("resume nowhere", "holds no run"),
        ("eval nowhere --json", "holds no run"),
    ],
)
def test_a_bad_flag_gets_one_message(command, expected):
    assert expected in refusal(command)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train a.yaml --out a", "already holds a run"),
        ("train a.yaml --out a.yaml/run", "a.yaml is a file"),
        ("train a", "a"),
        ("resume a --steps -5", "stop.steps"),
        ("eval a --episodes 0", "episodes"),
    ],
)
def test_an_existing_run_is_never_harmed(command, expected):
    write_config(Path("a.yaml"), small())
    swath("train a.yaml --out a")
    assert expected in refusal(command)


@pytest.mark.parametrize(
    ("fault", "field"),
    [("raise", "the axle broke"), ("nan", "observation"), ("shape", "observation"), ("reward", "reward")],
)
def test_a_failing_env_is_named_with_its_step_and_field(fault, field):
    write_config(Path("a.yaml"), small(toy(fault=fault)))
    message = swath("train a.yaml", status=1).stderr.splitlines()[-1]
    assert all(part in message for part in ("error: Walk (env 0) at step 3", field))


def test_eval_json_is_alone_on_standard_output_and_needs_no_framework():
    write_config(Path("a.yaml"), small_ppo(toy(fault="print")))
    swath("train a.yaml --out a")
    output, errors = run_python("-X", "importtime", "-m", "swath", "eval", "a", "--json", "--episodes", 3)
    result = json.loads(output)
    assert (len(result["returns"]), result["return_mean"]) == (3, pytest.approx(sum(result["returns"]) / 3))
    assert "from C" in errors
    assert not imported(errors) & {"jax", "torch"}


def test_help_loads_nothing_heavy():
    output, errors = run_python("-X", "importtime", "-m", "swath", "--help")
    assert all(command in output for command in ("train", "resume", "eval"))
    assert imported(errors) & {"swath", "jax", "torch", "ray", "matplotlib", "gymnasium"} == {"swath"}


def imported(errors):
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in errors.splitlines()}


def test_the_version_is_shown():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"swath {__version__}\n")


def test_an_env_id_in_the_place_of_a_config_points_to_the_flag():
    result = CliRunner().invoke(app, ["train", "CartPole-v1"])
    assert (result.exit_code, "pass --env CartPole-v1" in result.stderr) == (2, True)
