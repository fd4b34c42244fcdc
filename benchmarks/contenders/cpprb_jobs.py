"""cpprb, a replay buffer in C++."""

import cpprb
import numpy as np


def replay(meter, capacity, floats, batch, prioritized):
    fields = {
        "obs": {"shape": floats},
        "act": {"dtype": np.int64},
        "rew": {},
        "next_obs": {"shape": floats},
        "done": {},
    }
    buffer = (cpprb.PrioritizedReplayBuffer if prioritized else cpprb.ReplayBuffer)(capacity, fields)
    buffer.add(**{name: np.ones((capacity, field.get("shape", 1))) for name, field in fields.items()})
    rng = np.random.default_rng(0)

    def work():
        drawn = buffer.sample(batch)
        if prioritized:
            buffer.update_priorities(drawn["indexes"], rng.random(batch) + 0.01)
        return 1

    meter.repeat(work)
