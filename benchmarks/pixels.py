"""Learning from pixels: Pong, MinAtar's Asterix, and a small game that is given no settings.

    python benchmarks/pixels.py --jobs 2                 every row
    python benchmarks/pixels.py --rows pong --picture    also draws runs/pong.png

Each run has a folder in runs/pixels, so a command that was stopped goes on where it was. Delete the folder to start
again. A score is the mean return of greedy episodes. Tune with seeds from 100 up. The status is 1 if a row misses
its target.
"""

import json
import sys
import zlib

import learning
from learning import Row
from peers import ROOT

RUNS = ROOT / "runs" / "pixels"
ORCHARD = "examples.orchard:Orchard"
PONG = {"id": "ALE/Pong-v5", "kwargs": {"repeat_action_probability": 0.0}}
ROWS = {
    "pong": Row("pqn", PONG, 1_500_000, 18, {"evaluation": {"episodes": 30}}, seeds=1),
    "asterix": Row("pqn", "gymnax/Asterix-MinAtar", 10_000_000, 60, seeds=3),
    "orchard_ppo": Row("ppo", ORCHARD, 50_000, 9),
    "orchard_pqn": Row("pqn", ORCHARD, 50_000, 9),
    "orchard_dqn": Row("dqn", ORCHARD, 10_000, 9),
}


def folder_of(name, seed, assignments=()):
    return RUNS / f"{name}-{seed}{f'-{zlib.crc32(json.dumps(assignments).encode()):x}' if assignments else ''}"


def train(name, seed, assignments):
    saving = ["checkpoint.every_seconds=120", "checkpoint.keep=1"]
    return learning.trained(ROWS[name], seed, [*saving, *assignments], folder_of(name, seed, assignments))


def draw_pong(path):
    """The returns of the latest run while it trained, and a frame from the video of a greedy game."""
    import imageio_ffmpeg
    import numpy as np
    from matplotlib.figure import Figure

    import swath

    folder = max(RUNS.glob("pong-*/metrics.jsonl"), key=lambda file: file.stat().st_mtime).parent
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    lines = [line for line in lines if line.get("episode_return_mean") is not None]
    swath.record_video(folder, video := folder / "pong.mp4")
    frames = imageio_ffmpeg.read_frames(str(video))
    width, height = next(frames)["size"]
    frame = np.frombuffer([*frames][-12], np.uint8).reshape(height, width, 3)

    figure = Figure(figsize=(8, 3), layout="constrained")
    curve, screen = figure.subplots(1, 2, width_ratios=[5, 2])
    curve.plot([line["seconds"] / 60 for line in lines], [line["episode_return_mean"] for line in lines])
    curve.set(xlabel="Minutes on one core", ylabel="Mean score of the last 100 games", ylim=(-21, 21))
    curve.spines[["top", "right"]].set_visible(False)
    curve.grid(alpha=0.3)
    screen.imshow(frame)
    screen.set_axis_off()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    if wants_picture := "--picture" in sys.argv:
        sys.argv.remove("--picture")
    reached = learning.main(sys.modules[__name__])
    if wants_picture:
        draw_pong(ROOT / "runs" / "pong.png")
    sys.exit(not reached)
