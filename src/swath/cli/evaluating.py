"""`swath eval`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from swath.cli.reporting import JsonOption, print_json, print_lines, working
from swath.errors import InputError

if TYPE_CHECKING:
    from swath.evaluation.grids import GridEvaluation

HEAT_MAP = "heat_map.png"


def evaluate(
    folder: Annotated[
        str, Argument(metavar="DIR", help="A run folder, a policy file or a checkpoint; or module:function or random.")
    ],
    against: Annotated[
        list[str] | None, Option(metavar="X", help="Another of those, to play the same episodes; repeatable.")
    ] = None,
    env: Annotated[str | None, Option(metavar="ID", help="The env, if it is not the run's own.")] = None,
    episodes: Annotated[
        int | None, Option(metavar="N", help="By default the run's own number, for each cell; 200 for a sampler alone.")
    ] = None,
    grid: Annotated[list[str] | None, Option(metavar="NAME=V1,V2", help="A parameter's values; repeatable.")] = None,
    sampler: Annotated[Path | None, Option(metavar="FILE", help="Distributions to draw parameters from.")] = None,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="Film episodes, one by default, as .gif or .mp4.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="S", min=0, help="By default, the run's.")] = None,
    best: Annotated[bool, Option("--best", help="Play the run's best policy, not its latest.")] = False,
    sampled: Annotated[bool, Option("--sampled", help="Draw actions as in training, not the likeliest.")] = False,
    json: JsonOption = False,
) -> None:
    """Play a policy, and report its returns. A grid or a sampler adds a table and a heat map."""
    from swath.evaluation.grids import evaluate_grid
    from swath.evaluation.scores import evaluate
    from swath.evaluation.videos import record_video
    from swath.policies.saving import BEST_POLICY_FILE
    from swath.reports.tables import grid_table

    if video and (grid or sampler):
        raise InputError("--video films the run's own env; leave out --grid and --sampler")
    if against and (video or grid or sampler):
        raise InputError("--against plays the run's own task; for a grid, use swath compare --grid ... --against")
    if best and Path(folder).expanduser().is_file():
        raise InputError("--best takes a run folder; leave it out to play this file")
    if best and not Path(folder := str(Path(folder, BEST_POLICY_FILE))).expanduser().is_file():
        raise InputError(f"there is no {folder}; a run has a best policy once it has saved after an episode's end")
    place, options = Path(folder).expanduser().absolute(), dict[str, Any](seed=seed, sampled=sampled, env=env)
    heat_map = (place if place.is_dir() else place.parent) / HEAT_MAP
    with working("episodes"):
        if video:
            for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # pygame need not look for a screen
                os.environ.setdefault(name, "dummy")
            evaluation = record_video(folder, video, 1 if episodes is None else episodes, **options)
            data = evaluation.to_json() | {"video": str(video)}
            lines = [f"Evaluation: {evaluation}", f"Video: {video}"]
        elif grid or sampler:
            result = evaluate_grid(folder, parse_grid(grid or []), episodes, parameters=sampler, **options)
            picture = _draw(result, heat_map)
            data = result.to_json() | {"heat_map": picture}
            lines = [grid_table(result), f"Evaluation: {result.overall}", f"Heat map: {picture or 'not written'}"]
        else:
            evaluation = evaluate(folder, episodes, against=against or [], **options)
            data, lines = evaluation.to_json(), [f"Evaluation: {evaluation}"]
    if json:
        print_json(data)
    else:
        print_lines(*lines)


def parse_grid(texts: Sequence[str]) -> dict[str, list[Any]]:
    """Each `name=v1,v2` as a name and its values."""
    grid: dict[str, list[Any]] = {}
    for text in texts:
        name, _, rest = (part.strip() for part in text.partition("="))
        values = [each.strip() for each in rest.split(",")]
        if not name or not all(values):
            raise InputError(f"expected --grid name=value,value, such as length=0.1,1,3, not {text!r}")
        if name in grid:
            raise InputError(f"--grid {name} is given twice; list its values together")
        grid[name] = [_value(each) for each in values]
    return grid


def _value(text: str) -> Any:
    """A number, a boolean or quoted text, as in a file. Anything else is the text as it was typed."""
    from swath.files.documents import parse_value

    if text.lower().lstrip("+-") in ("nan", "inf", "infinity"):
        return float(text)  # to be refused as such, and not taken for text
    try:
        value = parse_value(text)
    except InputError:
        return text
    if isinstance(value, str) and text[0] == text[-1] in "'\"":
        return value
    return value if isinstance(value, int | float) and len(text.split()) == 1 else text


def _draw(result: "GridEvaluation", path: Path) -> str | None:
    """A folder that cannot be written must not cost the results."""
    from swath.reports.heat_maps import save_heat_map

    try:
        save_heat_map(result, path)
    except (InputError, OSError) as error:
        reason = f"cannot write {path}: {error.strerror}" if isinstance(error, OSError) else error
        logging.getLogger("swath").warning("%s", reason)
        return None
    return str(path)
