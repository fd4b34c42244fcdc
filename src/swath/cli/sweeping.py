"""`swath sweep`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from swath.errors import InputError, SwathError


def sweep(
    config: Annotated[Path, Argument(metavar="CONFIG.yaml", help="A config file.")],
    seeds: Annotated[int, Option(metavar="N", min=1, help="Runs of each variant, counting up from the config's seed.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder of all the runs.")],
    vary: Annotated[list[str] | None, Option(metavar="KEY=V1,V2", help="A dotted key's values; repeatable.")] = None,
    set_: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set a key in every run.")] = None,
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="Runs at a time; by default as many as fit.")] = None,
    backend: Annotated[str, Option(metavar="NAME", help="Where runs go: process or ray.")] = "process",
) -> None:
    """Train several seeds of each variant in parallel. Run again, it skips what is finished and resumes the rest."""
    from swath.config.resolving import parse_assignments
    from swath.reports.words import printable
    from swath.studies.launching import LOG_FILE
    from swath.studies.sweeping import sweep

    varied, overrides = parse_vary(vary or []), parse_assignments(set_ or [])
    trials = sweep(config, out, seeds, varied, overrides=overrides, jobs=jobs, backend=backend)
    statuses = [trial.status for trial in trials]
    print(", ".join(f"{statuses.count(each)} {each}" for each in ("finished", "skipped", "failed")))
    if statuses.count("failed") < len(trials):
        print(f"Compare them with: swath compare {shlex.quote(str(out))}")
    if failed := [trial for trial in trials if trial.error is not None]:
        errors = {(log if (log := t.folder / LOG_FILE).exists() else t.folder): str(t.error) for t in failed}
        lines = (f"\n  {at}: {printable(error.partition(chr(10))[0])}" for at, error in errors.items())
        raise SwathError(f"{len(failed)} of {len(trials)} runs failed:{''.join(lines)}")


def parse_vary(texts: Sequence[str]) -> dict[str, list[Any]]:
    """Each `key=v1,v2` as a key and its values, which may be lists or mappings: `network.hidden=[32],[64,64]`."""
    from swath.files.documents import parse_value

    varied: dict[str, list[Any]] = {}
    for text in texts:
        key, _, rest = (part.strip() for part in text.partition("="))
        if not rest or not all(key.split(".")) or not isinstance(values := parse_value(f"[{rest}]"), list):
            raise InputError(f"expected --vary dotted.key=value,value, such as algorithm.gamma=0.9,0.99, not {text!r}")
        if key in varied:
            raise InputError(f"--vary {key} is given twice; list its values together")
        varied[key] = values
    return varied
