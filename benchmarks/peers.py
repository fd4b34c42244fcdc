"""The virtual environments of the libraries that Swath is compared with. Run this file to make them ahead of time."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[1]
TORCH = "torch==2.13.0"
PACKAGES = {
    "peers": [
        TORCH,
        "stable-baselines3",
        "sb3-contrib",
        "sbx-rl",
        "torchrl==0.15.*",
        "cpprb",
        "ale-py",
        "opencv-python-headless",
        f"gymnasium[box2d,mujoco]=={version('gymnasium')}",  # so that both sides step the same envs
    ],
    "rllib": [TORCH, "ray[rllib]", "mpe2"],  # apart, because it pins an old Gymnasium
    "rejax": ["rejax", "gymnax==0.0.9"],  # apart, so that its needs cannot change SBX's JAX
}
HOMES = {"sb3": "peers", "sbx": "peers", "torchrl": "peers", "cpprb": "peers", "rllib": "rllib", "rejax": "rejax"}
ADAPTED = "envpool/", "gymnax/", "pgx/", "playground/"


def python_for(library, env=None):
    return installed(HOMES[library]) if library in HOMES else python_with(env)


def python_with(env):
    """An interpreter that has Swath and this env."""
    if not str(env).startswith(ADAPTED):
        return Path(sys.executable)
    subprocess.run([ROOT / "scripts" / "with-simulators", "-c", ""], check=True)
    return ROOT / ".venv-simulators" / "bin" / "python"


def installed(name):
    """The interpreter of a virtual environment, which is made or completed if need be."""
    folder, wanted = ROOT / f".venv-{name}", PACKAGES[name]
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    if not receipt.exists() or receipt.read_text().split() != wanted:
        print(f"Installing into {folder.name}: {' '.join(wanted)}", file=sys.stderr, flush=True)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        receipt.write_text("\n".join(wanted))
    return python


if __name__ == "__main__":
    for each in PACKAGES:
        installed(each)
