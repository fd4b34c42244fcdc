"""A shard is empty before its first worker has written, and again after it has been lost."""

import pytest

from swath.replay.shards import Shard


@pytest.mark.parametrize("options", [{}, {"burn_in": 2}], ids=["plain", "with memory"])
def test_an_empty_shard_has_no_windows_and_that_is_no_error(options):
    shard = Shard(8, 1.0, 0)
    assert shard.sample(4, 2, options) == (shard.life, 0, None)
