import pytest
from training.small_runs import run_python, small_ppo, weights, write_config

pytestmark = pytest.mark.slow


def test_a_second_command_reuses_what_jax_compiled_and_a_damaged_cache_changes_no_result(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    config = write_config(tmp_path / "ppo.yaml", small_ppo(framework="jax"))

    def hits(name):
        errors = run_python("-m", "swath", "train", config, "--out", tmp_path / name)[1]
        return "cache hit for 'jit__steps'" in errors

    assert (hits("first"), hits("second")) == (False, True)
    for entry in (tmp_path / "swath" / "jax").iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    assert not hits("third")
    assert weights(tmp_path / "first") == weights(tmp_path / "second") == weights(tmp_path / "third")
