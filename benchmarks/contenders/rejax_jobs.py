"""Rejax, which compiles gymnax's copy of the env into the same program as the updates."""

import jax
import rejax


def ppo(meter, env, envs, fragment, minibatch, epochs):
    algorithm = rejax.PPO.create(
        env=env,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
        num_envs=envs,
        num_steps=fragment,
        num_minibatches=envs * fragment // minibatch,
        num_epochs=epochs,
        max_grad_norm=0.5,
    )
    # The body of its training loop, without the evaluations. A call costs far less than the iteration that it runs.
    iterate = jax.jit(lambda state: algorithm.train_iteration(state))
    state = algorithm.init_state(jax.random.PRNGKey(0))
    while True:
        state = jax.block_until_ready(iterate(state))
        meter.tick(envs * fragment)
