"""What reaches the driver from Ray workers is what their envs gave."""

import pytest
from sampling.probes import Always, InPlaceEnv, assert_unspoilt, sample

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray"), pytest.mark.usefixtures("cluster")]


def test_an_env_that_works_in_place_cannot_change_what_is_stored():
    batch = sample(InPlaceEnv, Always(0.5), backend="ray", envs_per_worker=2, fragment_length=6)
    assert_unspoilt(batch)
