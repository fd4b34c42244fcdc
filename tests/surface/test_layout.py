"""Built-in algorithms need nothing that users lack, and stored files know nothing of the source's layout."""

import ast
import re
from pathlib import Path

import pytest
from replay.rigs import tiny
from safetensors import safe_open

import swath

SOURCE = Path(swath.__file__).parent


@pytest.mark.parametrize("file", sorted(SOURCE.glob("algorithms/*.py")), ids=lambda file: file.name)
def test_a_built_in_algorithm_imports_only_what_swath_exports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            assert not [each.name for each in node.names if each.name.startswith("swath")]
        elif isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("swath")):
            assert node.module == "swath"
            assert {each.name for each in node.names} <= set(swath.__all__)
        elif isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
            assert ast.unparse(node.value) == "self"


def test_stored_files_name_no_private_module_or_class(tmp_path):
    lessons = [{"value": 0.4, "completion_criteria": {"measure": "progress", "threshold": 0.5}}, {"value": 0.6}]
    config = {
        "sampling": {"worker_class": swath.Worker},
        "hooks": [swath.StopAfterSteps(10**6)],
        "environment_parameters": {"length": {"curriculum": lessons}},
        "logging": {"info_keys": ["none"]},
    }
    swath.train(
        tiny("dqn", "CartPole-v1", **config), tmp_path, hooks=[swath.StopAfterSteps(99) | swath.StopAfterEpisodes(99)]
    )
    text = (tmp_path / "config.yaml").read_text()
    assert "swath:Worker" in text
    for file in tmp_path.rglob("*.safetensors"):
        with safe_open(file, "np") as opened:
            text += opened.metadata()["state"]
    classes = {
        name for file in SOURCE.rglob("*.py") for name in re.findall(r"(?m)^class (\w+)", file.read_text("utf-8"))
    }
    assert not re.findall(r"swath\.\w+", text)
    assert not classes.intersection(re.findall(r"\w+", text)) - set(swath.__all__)


def test_a_config_of_format_1_that_names_a_private_module_is_read(tmp_path):
    hooks = [{"swath.training.stops:StopAfterSteps": {"steps": 16}}]
    old = {"sampling": {"worker_class": "swath.sampling.gone:Worker"}, "hooks": hooks}
    assert swath.train(tiny("dqn", "CartPole-v1", **old), tmp_path).env_steps == 16
