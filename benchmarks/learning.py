"""What Swath learns as shipped, presets included: greedy evaluation over 100 episodes, and the median over seeds.

    python benchmarks/learning.py                                  every row
    python benchmarks/learning.py --rows 'ppo_*' --jobs 2          some rows, two runs at a time
    python benchmarks/learning.py --rows ppo_acrobot --seeds 100 --set algorithm.gamma=0.99

untuned.py has the usual tasks of PPO, DQN and SAC.
Tune with seeds from 100 up, so that the reported ones stay unseen. Each run has a process and a core of its own,
and is appended to runs/learning.jsonl as it ends. The status is 1 if a row misses its target.
"""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median

from connect_four import win_or_block
from cores import Cores, add_run_options
from peers import python_with
from selection import add_rows_option, chosen_rows

sys.path.append(str(Path(__file__).parents[1]))  # for the examples
RESULTS = Path(__file__).parents[1] / "runs" / "learning.jsonl"
EPISODES = 100
HIDDEN = "swath/CartPoleHiddenVelocity-v1"
LSTM = {"network": {"memory": "lstm"}}
BITS = "examples.goal_envs:BitFlipping"
ROOM = [[1] * 14, *([1, *[0] * 12, 1] for _ in range(12)), [1] * 14]
MAZE = {"id": "gymnasium_robotics:PointMaze_Open-v3", "kwargs": {"maze_map": ROOM}}
"""An empty room of 12 by 12 metres, in which the goal is 0.9 wide."""


def greedy_return(run):
    return run.evaluation.return_mean


def outcomes(run, opponent, games=1000):
    """The policy's last rewards. It takes each seat in half of the games."""
    import swath

    player, env, rewards = swath.load_policy(run.folder).player(), swath.make_env(run.config.env), []
    for game in range(games):
        env.reset(seed=game)
        player.reset()
        seat, other = env.possible_agents[game % 2], env.action_space(env.possible_agents[1 - game % 2])
        other.seed(game)
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            if terminated or truncated:
                rewards += [reward] * (agent == seat)
                env.step(None)
            elif agent == seat:
                env.step(player.act(observation))
            else:
                env.step(opponent(observation, other))
    return rewards


def share_lost_to_random_play(run):
    return fmean(each < 0 for each in outcomes(run, lambda seen, space: space.sample(seen["action_mask"])))


def share_won_against_win_or_block(run):
    return fmean(each > 0 for each in outcomes(run, lambda seen, space: win_or_block(seen, space.np_random)))


def share_of_successes(run):
    """Of episodes in which some step's info says so."""
    import swath

    player, env, successes = run.policy.player(), swath.make_env(run.config.env), 0
    for episode in range(EPISODES):
        (observation, info), ends = env.reset(seed=1000 + episode), ()
        while not any(ends) and not (info.get("success") or info.get("is_success")):
            observation, _, *ends, info = env.step(player.act(observation))
        successes += bool(info.get("success") or info.get("is_success"))
    return successes / EPISODES


@dataclass(frozen=True)
class Row:
    algorithm: str
    env: str | dict
    steps: int
    target: float
    config: dict = field(default_factory=dict)
    """Laid over the preset."""
    under: bool = False
    """Whether the score must stay under the target."""
    seeds: int = 5
    """Three where a run takes over five minutes."""
    score: object = greedy_return

    def reached(self, score):
        return score < self.target if self.under else score >= self.target


def hindsight(name):
    return {"algorithm": {"name": name, "hindsight": True}}


def maze(**algorithm):
    """An episode takes hundreds of short steps, so it needs a longer horizon than hindsight has by default."""
    settings = {"name": "sac", "gamma": 0.99, "n_step": 3, "updates_per_step": 0.25}
    return {"algorithm": settings | algorithm, "sampling": {"envs_per_worker": 8}}


ROWS = {
    "ppo_acrobot": Row("ppo", "Acrobot-v1", 1_000_000, -85),
    "ppo_pendulum": Row("ppo", "Pendulum-v1", 200_000, -200),
    "ppo_lunarlander_overlap": Row("ppo", "LunarLander-v3", 1_000_000, 220, {"sampling": {"overlap": True}}),
    "ppo_hidden_lstm": Row("ppo", HIDDEN, 200_000, 475, LSTM),
    "ppo_hidden_history": Row("ppo", HIDDEN, 200_000, 475, {"connectors": ["normalize", "history"]}),
    "ppo_hidden_plain": Row("ppo", HIDDEN, 200_000, 100, under=True),
    "ppo_repeat_previous": Row("ppo", "popgym-RepeatPreviousEasy-v0", 200_000, 0.9),
    "impala_cartpole": Row("impala", "CartPole-v1", 1_000_000, 475),
    "dqn_hidden_lstm": Row("dqn", HIDDEN, 300_000, 300, LSTM),
    "apex_cartpole": Row("apex", "CartPole-v1", 500_000, 475),
    "dqn_bits_hindsight": Row("dqn", BITS, 200_000, 0.95, hindsight("dqn"), score=share_of_successes),
    "dqn_bits_plain": Row("dqn", BITS, 200_000, 0.05, under=True, score=share_of_successes),
    "sac_maze_hindsight": Row("sac", MAZE, 60_000, 0.95, maze(hindsight=True), score=share_of_successes),
    "sac_maze_plain": Row("sac", MAZE, 60_000, 0.25, maze(), under=True, score=share_of_successes),
    "sac_halfcheetah": Row("sac", "HalfCheetah-v5", 100_000, 6500, seeds=3),
    "sac_hopper": Row("sac", "Hopper-v5", 100_000, 2000, seeds=3),
    "sac_walker": Row("sac", "Walker2d-v5", 100_000, 2500, seeds=3),
    "sarsa_mountaincar": Row("sarsa", "MountainCar-v0", 150_000, -115),
    "q_learning_taxi": Row("q_learning", "Taxi-v4", 100_000, 7.5),
    "shared_simple_spread": Row("ppo", "mpe2.simple_spread_v4:parallel_env", 500_000, -21),
    "self_play_tictactoe": Row(
        "ppo", "pettingzoo.classic.tictactoe_v3:env", 1_000_000, 0.03, under=True, score=share_lost_to_random_play
    ),
    "self_play_connect_four": Row("ppo", "pgx/connect_four", 15_000_000, 0.8, score=share_won_against_win_or_block),
    "ppo_playground_cartpole": Row("ppo", "playground/CartpoleBalance", 1_000_000, 950),
}


def train(name, seed, assignments):
    with tempfile.TemporaryDirectory() as folder:
        return trained(ROWS[name], seed, assignments, folder)


def trained(row, seed, assignments, folder):
    """The results of one run, which goes on from what is in `folder`."""
    import swath
    from swath.config.resolving import parse_assignments, resolve_config

    config = {
        "env": row.env,
        "seed": seed,
        "algorithm": row.algorithm,
        "stop": {"steps": row.steps},
        "evaluation": {"episodes": EPISODES},
        "logging": {"tensorboard": False},
    }
    config = resolve_config(config | row.config, parse_assignments(assignments))
    run = swath.train(config, folder, resume=Path(folder, "config.yaml").exists())
    lines = run.history
    return {
        "score": row.score(run),
        "preset": run.config.preset,
        "steps": run.env_steps,
        "cpu_seconds": round(time.process_time(), 1),
        "training_seconds": round(run.seconds, 1),
        "training_returns": [lines[(len(lines) - 1) * tenth // 10]["episode_return_mean"] for tenth in range(1, 11)],
    }


def report(name, row, runs):
    """Print a row's seeds as they end, and return whether it reached its target."""
    results = []
    for seed, run in runs.items():
        results.append(result := run.result())
        outcome = f"{result['score']:9.4g}  {result['seconds']:5.0f} s" if result else "   failed"
        print(f"{name:<22} seed {seed:<4}{outcome}", flush=True)
    if None in results:
        return False
    score, seconds = (median(result[key] for result in results) for key in ("score", "seconds"))
    verdict = f"{'under' if row.under else 'at least'} {row.target:g}: {'reached' if row.reached(score) else 'MISSED'}"
    print(f"{name:<22} median   {score:9.4g}  {seconds:5.0f} s  {verdict}\n", flush=True)
    return row.reached(score)


def main(script):
    """`script` is a module like this one, with `ROWS` and `train`."""
    rows = script.ROWS
    parser = argparse.ArgumentParser(description=script.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_rows_option(parser, rows)
    parser.add_argument("--seeds", nargs="+", type=int, help="by default 0 to 4, or 0 to 2 for slow rows")
    add_run_options(parser, "the presets")
    options = parser.parse_args()
    if options.one:
        print(json.dumps(script.train(*options.one)))
        return True

    with Cores(options.jobs, RESULTS) as cores:
        runs = {
            name: {
                seed: cores.submit_one(script.__file__, name, seed, options.set, python_with(rows[name].env))
                for seed in options.seeds or range(rows[name].seeds)
            }
            for name in chosen_rows(options)
        }
        verdicts = [report(name, rows[name], seeds) for name, seeds in runs.items()]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main(sys.modules[__name__]))
