"""`swath export`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from swath.cli.reporting import quiet_stdout


def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder or a policy file.")],
    onnx: Annotated[Path, Option(metavar="FILE", help="Where to write the graph.")],
    policy: Annotated[str | None, Option(metavar="NAME", help="Which policy, if the run has several.")] = None,
    allow_imports: Annotated[
        bool, Option("--allow-imports", help="Import the modules of custom parts that the policy names.")
    ] = False,
) -> None:
    """Write a run's greedy policy, with its connectors, history and memory, as one ONNX graph."""
    from swath.errors import InputError
    from swath.policies.export import export_onnx
    from swath.policies.saving import load_policy
    from swath.reports.words import printable

    with quiet_stdout():
        try:
            loaded = load_policy(folder, policy, allow_imports=allow_imports)
        except InputError as error:
            raise InputError(re.sub(r"pass it as .*allow_imports=True", "pass --allow-imports", str(error))) from None
        signature = export_onnx(loaded, onnx)
    print(f"Wrote {onnx}")
    for side, types in signature.items():
        print(f"{side.title()}:", *(f"  {printable(name)}: {kind}" for name, kind in types.items()), sep="\n")
