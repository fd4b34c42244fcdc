"""`swath check`."""

from swath.cli import training
from swath.cli.reporting import JsonOption, print_json, quiet_stdout


def check(
    config: training.ConfigArgument = None,
    env: training.EnvOption = None,
    algo: training.AlgoOption = None,
    steps: training.StepsOption = None,
    seed: training.SeedOption = None,
    set_: training.SetOption = None,
    json: JsonOption = False,
) -> None:
    """Play an env at random for a few seconds, and say what is wrong with it and how it would be trained."""
    from swath.checking.checks import check_resolved
    from swath.config.resolving import resolve_config

    with quiet_stdout():
        result = check_resolved(resolve_config(config, training.overrides(env, algo, steps, seed, set_)))
    if json:
        print_json(result.to_json())
    else:
        print(result)
