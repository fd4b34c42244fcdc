"""`swath record`."""

from typing import Annotated

from typer import Argument, Option

from swath.cli.reporting import quiet_stdout


def record(
    folder: Annotated[
        str, Argument(metavar="DIR", help="A run or its file; or, with --env, module:function or random.")
    ],
    episodes: Annotated[int, Option(metavar="N", help="How many to play.")],
    dataset: Annotated[str, Option(metavar="ID", help="A new Minari id, such as cartpole/expert-v0.")],
    env: Annotated[str | None, Option(metavar="ID", help="The env, if it is not the run's own.")] = None,
    greedy: Annotated[bool, Option("--greedy/--sampled", help="Take the likeliest actions, or draw them.")] = True,
    seed: Annotated[int | None, Option(metavar="S", min=0, help="By default, the run's.")] = None,
) -> None:
    """Play a run's policy or a rule, and write its episodes as a Minari dataset."""
    from swath.evaluation.recording import record_dataset

    with quiet_stdout():
        written = record_dataset(folder, dataset, episodes, greedy=greedy, seed=seed, env=env)
    print(f"Wrote {dataset}, {written.num_steps:,} steps in {len(written):,} episodes, to {written.path.parent}")
