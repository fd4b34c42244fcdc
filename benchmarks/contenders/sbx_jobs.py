"""SBX, which is Stable-Baselines3 with its updates in JAX."""

from functools import partial

import sbx

from contenders import sb3_jobs

sample = partial(sb3_jobs.sample, kind=sbx.PPO)
ppo = partial(sb3_jobs.ppo, kind=sbx.PPO)
dqn = partial(sb3_jobs.dqn, kind=sbx.DQN)
sac = partial(sb3_jobs.sac, kind=sbx.SAC)
