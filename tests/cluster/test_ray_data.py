"""What reaches the driver from Ray workers is what their envs gave."""

import numpy as np
import pytest
from sampling.probes import Always, InPlaceEnv, sample

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray"), pytest.mark.usefixtures("cluster")]


def test_an_env_that_works_in_place_cannot_change_what_is_stored():
    batch = sample(InPlaceEnv, Always(0.5), backend="ray", envs_per_worker=2, fragment_length=6)
    assert len(batch.chunks) == 4
    for episode in batch.episodes():
        assert episode.get_observations()[:, 0].tolist() == [0, 1, 2, 3]
        assert (episode.get_rewards().tolist(), episode.get_actions().tolist()) == ([1, 2, 3], [[0.5]] * 3)
        infos = [{"t": t, "array": [t], "nested": {"list": [t]}} for t in range(4)]
        np.testing.assert_equal(episode.get_infos(), infos)
