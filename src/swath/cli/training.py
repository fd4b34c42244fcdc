"""`swath train` and `swath resume`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from swath.training.run import Run

RunFolderArgument = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
ConfigArgument = Annotated[Path | None, Argument(metavar="[CONFIG.yaml]", help="A config file.")]
EnvOption = Annotated[str | None, Option(metavar="ID", help="A Gymnasium id, module:Id-v0 or module:callable.")]
AlgoOption = Annotated[str | None, Option(metavar="NAME", help="The algorithm; ppo by default.")]
StepsOption = Annotated[str | None, Option(metavar="N", help="Env steps to train for, such as 1e6.")]
SeedOption = Annotated[str | None, Option(metavar="S", help="The seed of every random stream.")]
SetOption = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set any dotted config key.")]


def train(
    config: ConfigArgument = None,
    env: EnvOption = None,
    algo: AlgoOption = None,
    steps: StepsOption = None,
    seed: SeedOption = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder; a new one in runs/ by default.")] = None,
    set_: SetOption = None,
    sampler: Annotated[Path | None, Option(metavar="FILE", help="Distributions of environment parameters.")] = None,
    curriculum: Annotated[Path | None, Option(metavar="FILE_OR_DIR", help="Lessons for them.")] = None,
) -> None:
    """Train an agent. Flags override the file, and the file overrides the env's preset."""
    from swath.config.resolving import resolve_config
    from swath.parameters.reading import read_plan
    from swath.runs.folder import RunFolder
    from swath.training.starting import RUNS, start

    files = RunFolder(RUNS if out is None else out)
    plans = [read_plan(path) for path in (sampler, curriculum) if path is not None]
    resolved = resolve_config(config, overrides(env, algo, steps, seed, set_), plans)
    _report(start(resolved, files, (), goes_on=False, progress=True, inside=out is None))


def resume(
    folder: RunFolderArgument,
    steps: Annotated[str | None, Option(metavar="N", help="The new total of env steps.")] = None,
) -> None:
    """Go on with a run from its last checkpoint."""
    from swath.files.documents import parse_value
    from swath.training import starting

    _report(starting.resume(folder, None if steps is None else parse_value(steps), progress=True))


def overrides(
    env: str | None, algo: str | None, steps: str | None, seed: str | None, assignments: list[str] | None
) -> dict[str, Any]:
    """The flags by dotted key."""
    from swath.config.resolving import parse_assignments
    from swath.files.documents import parse_value

    numbers = {key: parse_value(text) for key, text in (("stop.steps", steps), ("seed", seed)) if text is not None}
    names = {key: text for key, text in (("env.id", env), ("algorithm.name", algo)) if text is not None}
    return parse_assignments(assignments or []) | names | numbers


def _report(run: "Run") -> None:
    from swath.reports.words import printable

    print(f"Stopped: {run.stop_reason}, in {run.seconds:.1f} s")
    if run.evaluation is not None:
        print(printable(f"Evaluation: {run.evaluation}"))
    print(f"Run folder: {run.files}")
