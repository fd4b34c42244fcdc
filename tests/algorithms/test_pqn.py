import gymnasium
import pytest

import swath


class Fork(gymnasium.Env):
    """Three steps, each of which pays its action. Action 2 is never legal. With `times_out` the end is a truncation."""

    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(3)

    def __init__(self, times_out=False):
        self.times_out = times_out

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {"action_mask": [1, 1, 0]}

    def step(self, action):
        assert action < 2
        self.t += 1
        ends = self.t == 3
        return self.t, float(action), ends and not self.times_out, ends and self.times_out, {"action_mask": [1, 1, 0]}


@pytest.mark.parametrize("times_out", [False, True])
def test_the_targets_are_lambda_returns_of_the_best_legal_values(times_out, tmp_path):
    seen = []

    class Watched(swath.PQN):
        def update(self, learner, batch, settings):
            values, fit = learner.predict(lambda model, steps: model(steps).outputs, learner.load(batch)), learner.fit
            learner.fit = lambda *a, **k: seen.append((batch, values, k["columns"]["targets"])) or fit(*a, **k)
            return super().update(learner, batch, settings)

    config = {"env": {"id": Fork, "kwargs": {"times_out": times_out}}, "framework": "torch", "stop": {"steps": 16}}
    algorithm = Watched(gamma=0.9, q_lambda=0.6, normalize_values=False)
    swath.train(config | {"algorithm": algorithm, "sampling": {"envs_per_worker": 2, "fragment_length": 8}}, tmp_path)
    [(batch, values, targets)] = seen
    best, rewards = values[:, :2].max(axis=1), batch.columns["rewards"]
    for end, length, terminated in zip(
        batch.chunks.end_rows, batch.chunks.length, batch.chunks.terminated, strict=True
    ):
        later = following = 0.0 if terminated else best[end]
        for row in range(end - 1, end - 1 - length, -1):
            later, following = rewards[row] + 0.9 * (0.4 * following + 0.6 * later), best[row]
            assert targets[row] == pytest.approx(later, abs=1e-5)
    assert batch.chunks.terminated.any() != times_out


def test_pqn_learns_cartpole_with_no_settings(tmp_path):
    run = swath.train({"env": "CartPole-v1", "algorithm": "pqn", "stop": {"steps": 40_000}}, tmp_path)
    assert run.evaluation.return_mean > 150
