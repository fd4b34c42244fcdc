import subprocess
import sys

import pytest
from surface.listing import pinned, present

import swath


def test_nothing_that_a_released_manual_shows_has_gone_or_changed():
    assert sorted(pinned() - present()) == []


@pytest.mark.parametrize("name", swath.__all__)
def test_a_public_name_resolves_to_what_it_says(name):
    assert getattr(swath, name).__name__ in (name, "Annotated", "Any")  # the types of settings, and Array


def test_no_public_name_loads_a_framework_ray_or_matplotlib():
    drawing = {"save_heat_map", "compare", "Comparison"}
    names = sorted(set(swath.__all__) - drawing)
    script = f"import sys, swath; [getattr(swath, name) for name in {names}]; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"jax", "torch", "ray", "matplotlib"} & set(loaded)


def test_both_models_of_the_env_follow_the_protocol():
    assert issubclass(swath.Ensemble, swath.Model)
    assert issubclass(swath.TabularModel, swath.Model)
