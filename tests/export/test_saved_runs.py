"""`swath export` and videos, from run folders."""

import json
import re
import subprocess
import tracemalloc

import gymnasium
import imageio_ffmpeg
import jax
import numpy as np
import onnxruntime
import pytest
from games.plays import Duel, InTurns, Scene, game
from PIL import Image, ImageSequence
from toy_envs import CountingEnv
from typer.testing import CliRunner

import swath
from swath.cli import app
from swath.evaluation.videos import record_video


def export(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)])


def train(folder, env, **more):
    settings = {"stop": {"steps": 8}, "evaluation": {"episodes": 0}, "logging": {"tensorboard": False}}
    sampling = {"envs_per_worker": 2, "fragment_length": 4}
    return swath.train({"env": env, "framework": "torch", "sampling": sampling, **settings, **more}, folder).folder


class Fading(CountingEnv):
    """Each step is a shade lighter. Its sides are odd, which an MP4's cannot be."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, lengths=(20, 3), shape=(9, 15, 3), dtype=np.uint8, render_mode=None):
        super().__init__(lengths, reward=1)
        self.shape, self.dtype, self.render_mode = shape, dtype, render_mode

    def render(self):
        return np.full(self.shape, 10 * self.t % 250, self.dtype)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), "toy_envs:CountingEnv", connectors=["normalize"])


def test_export_writes_the_graph_of_a_trained_run_and_lists_its_inputs(run, tmp_path):
    result = export(run, "--onnx", tmp_path / "policy.onnx")
    assert result.stdout.splitlines()[1:] == [
        "Inputs:",
        "  observation: float32[batch, 3]",
        "Outputs:",
        "  action: int64[batch]",
    ]
    observations = np.random.default_rng(0).normal(0, 1e7, (50, 3)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": observations})
    assert actions.tolist() == list(map(swath.load_policy(run).player().act, observations))


def test_export_imports_a_custom_connector_only_when_allowed(tmp_path):
    run = train(tmp_path, "toy_envs:CountingEnv", connectors=["operator:neg"])
    refused = export(run, "--onnx", tmp_path / "policy.onnx")
    assert (refused.exit_code, "--allow-imports" in refused.stderr) == (2, True)
    assert export(run, "--onnx", tmp_path / "policy.onnx", "--allow-imports").exit_code == 0


def test_export_to_a_missing_folder_is_bad_input(run, tmp_path):
    result = export(run, "--onnx", tmp_path / "absent" / "policy.onnx")
    assert (result.exit_code, "its folder does not exist" in result.stderr) == (2, True)


def read_gif(path):
    frames = [
        (frame.convert("L").getpixel((2, 2)), frame.info["duration"])
        for frame in ImageSequence.Iterator(Image.open(path))
    ]
    return [shade for shade, _ in frames], 1000 / frames[0][1]


def read_mp4(path):
    """Not through `imageio_ffmpeg.read_frames`, which forks this process while JAX has threads in it."""
    options = "-vf scale=1:1:flags=neighbor -pix_fmt gray -f yuv4mpegpipe -"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-i", f"file:{path}", *options.split()]
    header, *frames = subprocess.run(command, capture_output=True, check=True).stdout.split(b"FRAME\n")
    return [frame[0] for frame in frames], int(re.search(rb" F(\d+):1 ", header)[1])


@pytest.mark.parametrize(("name", "read"), [("-a film.GIF", read_gif), ("x:y.mp4", read_mp4)])
def test_a_video_has_each_frame_of_each_episode_once_at_the_rate_of_the_env(name, read, run, tmp_path):
    evaluation = record_video(run, tmp_path / name, 3, env=Fading)
    assert evaluation.returns == [20, 3, 20]
    shades, rate = read(tmp_path / name)
    assert shades == pytest.approx([10 * t for length in (20, 3, 20) for t in range(length + 1)], abs=4)
    assert rate == 10


class Shaded:
    metadata = {"render_fps": 5}  # noqa: RUF012

    def render(self):
        return np.full((8, 8, 3), 40 * self.clock(), np.uint8)


class ShadedDuel(Shaded, Duel):
    def clock(self):
        return self._t


class ShadedTurns(Shaded, InTurns):
    """Its first move completes no agent's step, and its last completes both."""

    def __init__(self):
        pay, ends = {"a_0": 1.0, "b_1": 1.0}, {"a_0": "terminated", "b_1": "terminated"}
        super().__init__([[*(Scene(pay, mover) for mover in ("a_0", "b_1", "a_0")), Scene(pay, None, ends)]], list(pay))

    def clock(self):
        return self.t


@pytest.mark.parametrize("env", [ShadedDuel, ShadedTurns])
def test_a_game_is_filmed_with_one_frame_for_each_move_and_scored_as_in_evaluation(env, tmp_path):
    run = train(tmp_path / "run", env, policies={"a": {}, "b": {}})
    evaluation = record_video(run, tmp_path / "game.gif", 2, env=env)
    assert read_gif(tmp_path / "game.gif") == (pytest.approx([0, 40, 80, 120] * 2, abs=4), 5)
    evaluated = swath.evaluate(run, 2, env=env)
    assert (evaluation.returns, evaluation.details) == (evaluated.returns, evaluated.details)


def test_a_video_needs_a_path(run):
    with pytest.raises(swath.InputError, match="expected the path of a file to write, not 5"):
        swath.record_video(run, 5)


def test_a_game_without_a_picture_is_refused(tmp_path):
    with pytest.raises(swath.InputError, match="it has no render method"):
        record_video(train(tmp_path / "run", game()), tmp_path / "game.gif")


@pytest.mark.filterwarnings("error:os.fork", "error::pytest.PytestUnraisableExceptionWarning")
def test_filming_does_not_fork_a_process_in_which_jax_has_threads(run, tmp_path):
    jax.devices()
    record_video(run, tmp_path / "film.mp4", env=Fading)
    assert len(read_mp4(tmp_path / "film.mp4")[0]) == 21


class Growing(Fading):
    def render(self):
        return np.zeros((8 + self.t, 8, 3), np.uint8)


class Unequipped(Fading):
    def render(self):
        raise gymnasium.error.DependencyNotInstalled("pygame is not installed")


def test_filming_holds_only_a_few_frames_of_a_long_episode(run, tmp_path):
    shape = 100, 100, 3
    tracemalloc.start()
    record_video(run, tmp_path / "long.mp4", env=lambda: Fading([1000], shape))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * np.prod(shape)


@pytest.mark.parametrize(
    ("name", "env", "message"),
    [
        ("film.avi", Fading, "ends in .gif or .mp4"),
        ("absent/film.gif", Fading, "its folder does not exist"),
        ("film.gif", None, "it has no render method"),
        ("film.gif", lambda: Fading(dtype=float), "the env renders .* float64"),
        ("film.gif", Growing, r"renders \(8, 8, 3\), then \(9, 8, 3\)"),
        ("film.gif", Unequipped, "pygame is not installed"),
    ],
)
def test_what_cannot_be_filmed_is_bad_input_and_leaves_no_file(name, env, message, run, tmp_path):
    with pytest.raises(swath.InputError, match=message):
        record_video(run, tmp_path / name, env=env)
    assert not list(tmp_path.iterdir())


def test_eval_films_one_episode_by_default_even_of_a_run_on_a_vector_env(tmp_path):
    run = train(tmp_path, {"id": "CartPole-v1", "vector": True, "kwargs": {"max_episode_steps": 3}})
    line = ["eval", str(run), "--video", str(tmp_path / "pole.mp4"), "--json"]
    data = json.loads(CliRunner().invoke(app, line).stdout)
    assert (data["returns"], len(read_mp4(data["video"])[0])) == ([3], 4)
    assert [CliRunner().invoke(app, [*line, more]).exit_code for more in ("--episodes=0", "--grid=length=1")] == [2, 2]
