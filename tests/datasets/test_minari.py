"""Minari reads what Swath writes, and the reverse; and what cannot be read says why."""

import json
import sys

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from datasets.recorded import assert_same, play
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from toy_envs import CountingEnv, MaskedEnv, SpacesEnv

import swath
from swath.errors import DamagedFileError

pytestmark = pytest.mark.filterwarnings("ignore:.*is (set to )?None")
BOX = spaces.Box(-1, 1, (2,), np.float32)
IMAGE = spaces.Box(0, 255, (32, 32, 3), np.uint8)
NESTED = spaces.Dict(
    {
        "arm": spaces.Tuple([spaces.Box(-1, 1, (2, 3), np.float64), spaces.Discrete(4, start=5)]),
        "big": spaces.Box(2**24, 2**40, (), np.int64),
        "camera": IMAGE,
        "switches": spaces.Dict({"bits": spaces.MultiBinary(3), "dials": spaces.MultiDiscrete([2, 5])}),
    }
)
SPACES = {
    "flat": (BOX, spaces.Discrete(3)),
    "image": (IMAGE, BOX),
    "nested": (NESTED, spaces.Tuple([BOX, spaces.Dict({"gear": spaces.Discrete(3, start=-1)})])),
}


def counted(episodes=3, **options):
    return swath.write_dataset("count-v0", play(CountingEnv((4, 2, 3), **options), episodes))


def by_minari(buffers, observation_space, action_space, **options):
    given = {"observation_space": observation_space, "action_space": action_space}
    return minari.create_dataset_from_buffers("theirs/play-v1", buffers, **given, **options)


def edit_metadata(dataset, **changes):
    path = dataset.path / "metadata.json"
    path.write_text(json.dumps({k: v for k, v in (json.loads(path.read_text()) | changes).items() if v is not None}))


@pytest.mark.parametrize("pair", SPACES.values(), ids=SPACES)
def test_minari_reads_what_swath_writes(pair):
    episodes = list(play(SpacesEnv(*pair), 3))
    swath.write_dataset("deep/space/play-v0", episodes, author="A. Writer")
    theirs = minari.load_dataset("deep/space/play-v0")
    assert (theirs.observation_space, theirs.action_space) == pair
    assert (theirs.total_episodes, theirs.total_steps, theirs.storage.metadata["author"]) == (3, 18, {"A. Writer"})
    assert list(minari.list_local_datasets()) == ["deep/space/play-v0"]
    assert minari.namespace.list_local_namespaces() == ["deep", "deep/space"]
    for ours, read in zip(episodes, theirs.iterate_episodes(), strict=True):
        data = ours.to_arrays()
        assert_same((data["observations"], data["actions"]), (read.observations, read.actions))
        assert read.rewards.tolist() == ours.get_rewards()
        assert (read.terminations.tolist(), read.truncations.any()) == ([False] * 5 + [True], False)


@pytest.mark.parametrize("pair", SPACES.values(), ids=SPACES)
def test_swath_reads_what_minaris_collector_writes(pair):
    env = minari.DataCollector(SpacesEnv(*pair))
    played = list(play(env, 3))
    theirs, ours = env.create_dataset("theirs/play-v1"), swath.Dataset("theirs/play-v1")
    assert (ours.observation_space, ours.action_space, len(ours), ours.num_steps) == (*pair, 3, 18)
    for episode, read, original in zip(ours, theirs.iterate_episodes(), played, strict=True):
        assert_same((episode.get_observations(), episode.get_actions()), (read.observations, read.actions))
        assert_same(episode.get_actions(), original.to_arrays()["actions"])
        assert episode.get_rewards().tolist() == original.get_rewards()
        assert episode.is_terminated and not episode.is_truncated


def test_text_and_short_infos_load_and_an_unfinished_episode_is_truncated():
    steps = {"actions": [0, 1], "rewards": [1, 2], "terminations": [False] * 2, "truncations": [False] * 2}
    buffer = EpisodeBuffer(observations=["go", "left", "stop"], infos={"cost": np.array([7, 8])}, **steps)
    by_minari([buffer], spaces.Text(5), spaces.Discrete(2))
    (episode,) = dataset = swath.Dataset("theirs/play-v1")
    assert episode.get_observations().tolist() == ["go", "left", "stop"]
    assert episode.get_infos() == [{}, {"cost": 7}, {"cost": 8}]
    assert episode.is_truncated and not episode.is_terminated
    with pytest.raises(swath.InputError, match="observation has the unsupported space Text"):
        dataset.require_spaces(BOX, spaces.Discrete(2))


@pytest.mark.parametrize("ending", ["terminated", "truncated", "both"])
def test_endings_survive(ending):
    episode = counted(ending=ending)[-1]
    assert (episode.is_terminated, episode.is_truncated) == (ending != "truncated", ending != "terminated")


def test_infos_keep_masks_and_the_numbers_that_every_step_has():
    (episode,) = play(MaskedEnv(source="info", length=2), 1)
    masks = [info["action_mask"] for info in episode.get_infos()]
    infos = [{"action_mask": masks[t], "t": t, "arm": {"x": np.full(2, t)}, "name": "a"} for t in range(3)]
    episode.set_infos(new_data=[infos[0] | {"once": 1}, *infos[1:]])
    dataset = swath.write_dataset("masked-v0", [episode])
    for info, read in zip(infos, dataset[0].get_infos(), strict=True):
        assert_same({key: value for key, value in info.items() if key != "name"}, read)
    assert_same(next(dataset.batches()).columns["action_masks"], np.array(masks, bool))


def test_a_dataset_is_found_by_id_or_by_either_folder(root, tmp_path, monkeypatch):
    counted()
    assert len(swath.Dataset("count-v0")) == 3
    with pytest.raises(swath.InputError, match="nothing is downloaded; did you mean count-v0"):
        swath.Dataset("count-v1")
    (root / "count-v0").rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    assert [len(swath.Dataset(each)) for each in ("moved", tmp_path / "moved" / "data")] == [3, 3]


def test_batches_are_whole_episodes_that_fill_a_replay_buffer():
    batches, replay = list(counted(5).batches(5)), swath.ReplayBuffer(100)
    assert [batch.chunks.length.tolist() for batch in batches] == [[4, 2], [3, 4], [2]]
    for batch in batches:
        replay.add(batch)
    windows = replay.sample(200, window=2)
    assert len(replay) == 15
    assert (windows.next_observations - windows.observations == [0, 0, 1]).all()
    assert (windows.rewards == windows.next_observations[..., 2]).all()
    lengths = np.array([4, 2, 3, 4, 2])[windows.observations[..., 1].astype(int)]
    assert (windows.terminated == (windows.next_observations[..., 2] == lengths)).all()


@pytest.mark.parametrize(
    ("field", "values", "why"),
    [
        ("observations", np.zeros((2, 3), np.float32), r"observation has shape \(2, 3\), not \(3, 3\)"),
        ("actions", [0, 2], r"action has values outside Discrete\(2\)"),
        ("actions", [0, 0.5], r"action has values outside Discrete\(2\)"),
        ("rewards", [0, np.nan], "reward is nan"),
        ("terminations", [True], "it needs one or more rewards, and as many terminations"),
    ],
)
def test_episodes_are_read_one_at_a_time_and_a_damaged_one_is_named(field, values, why):
    with h5py.File(counted().path / "main_data.hdf5", "a") as file:
        del file["episode_1"][field]
        file["episode_1"][field] = values
    episodes = iter(swath.Dataset("count-v0"))
    assert len(next(episodes)) == 4
    with pytest.raises(DamagedFileError, match=f"count-v0 is damaged or cut short, in episode 1 of 3: {why}"):
        next(episodes)


@pytest.mark.parametrize("damage", ["data", "no data", "metadata", "episodes"])
def test_a_dataset_that_is_cut_short_is_refused_on_opening(damage):
    dataset = counted()
    file = dataset.path / ("metadata.json" if damage == "metadata" else "main_data.hdf5")
    if damage == "episodes":
        edit_metadata(dataset, total_episodes=4)
    elif damage == "no data":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[: file.stat().st_size * 9 // 10])
    with pytest.raises(DamagedFileError, match="count-v0 is damaged or cut short"):
        swath.Dataset("count-v0")


def test_the_entry_point_that_a_dataset_names_is_never_run(tmp_path, monkeypatch):
    (tmp_path / "named_by_dataset.py").write_text("from toy_envs import CountingEnv")
    monkeypatch.syspath_prepend(tmp_path)
    spec = json.dumps({"id": "Named-v0", "entry_point": "named_by_dataset:CountingEnv", "additional_wrappers": []})
    edit_metadata(dataset := counted(), env_spec=spec)
    assert len(list(swath.Dataset("count-v0"))) == 3
    edit_metadata(dataset, action_space=None)
    with pytest.raises(swath.InputError, match="does not state its spaces"):
        swath.Dataset("count-v0")
    assert "named_by_dataset" not in sys.modules


def test_an_unknown_version_is_refused():
    edit_metadata(counted(), minari_version="9.0.0")
    with pytest.raises(swath.InputError, match=r"is from Minari 9\.0\.0"):
        swath.Dataset("count-v0")


@pytest.mark.parametrize("name", ["plain", "../up-v0", "/top-v0", "a b-v0", "zero-v01", ""])
def test_a_malformed_id_is_refused(name):
    with pytest.raises(swath.InputError, match="id is name-v0 or namespace/name-v0"):
        swath.write_dataset(name, play(CountingEnv(), 1))


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failure_after_some_writes_leaves_nothing(root, error):
    def failing():
        yield from play(CountingEnv((600,)), 3)
        assert list(root.glob(".*/**/main_data.hdf5")) and not minari.list_local_datasets()
        raise error

    with pytest.raises(error):
        swath.write_dataset("space/count-v0", failing())
    assert list(root.iterdir()) == []


def test_episodes_that_minari_cannot_hold_are_refused(root):
    (whole,), (other,) = play(CountingEnv(), 1), play(SpacesEnv(spaces.Dict({"a/b": BOX}), BOX), 1)
    cases = {
        "at least one episode": [],
        "from their reset on": [whole[2:]],
        "need their observation_space": [swath.Episode(observations=[0, 1], actions=[0], rewards=[1])],
        "other spaces": [whole, other],
        "observation.a/b": [other],
    }
    for why, episodes in cases.items():
        with pytest.raises(swath.InputError, match=why):
            swath.write_dataset("count-v0", episodes)
    assert list(root.iterdir()) == []


@pytest.mark.parametrize(("version", "is_jpeg"), [("0.5.0", False), ("0.5.2", False), ("0.5.3", True)])
def test_images_are_read_as_the_version_that_wrote_them_kept_them(version, is_jpeg):
    gray = np.full((2, *IMAGE.shape), 128, np.uint8)  # which JPEG keeps exactly
    buffer = EpisodeBuffer(observations=gray, actions=[0], rewards=[1], terminations=[True], truncations=[False])
    by_minari([buffer], IMAGE, spaces.Discrete(2), jpeg_encoding=is_jpeg)
    edit_metadata(swath.Dataset("theirs/play-v1"), minari_version=version, jpeg_encoding=None)
    assert_same(swath.Dataset("theirs/play-v1")[0].get_observations(), gray)


def test_metadata_is_taken_in_its_usual_forms():
    spec = gymnasium.spec("CartPole-v1")
    given = {"author": ["A", "B"], "author_email": ("a@example.org",), "code_permalink": None, "eval_env_spec": spec}
    swath.write_dataset("count-v0", play("CartPole-v1", 1), spec, ref_max_score=np.float32(2), **given)
    metadata = (dataset := minari.load_dataset("count-v0")).storage.metadata
    assert [metadata[key] for key in ("author", "author_email", "ref_max_score")] == [{"A", "B"}, {"a@example.org"}, 2]
    assert [dataset.recover_environment(each).spec.id for each in (False, True)] == ["CartPole-v1"] * 2


@pytest.mark.parametrize(
    "field",
    [{"author": 5}, {"algorithm_name": 1}, {"env_spec": "x"}, {"note": object()}, {"total_steps": 1}],
)
def test_metadata_that_minari_cannot_hold_is_named(root, field):
    with pytest.raises(swath.InputError, match=f"a dataset's {next(iter(field))} "):
        swath.write_dataset("count-v0", play(CountingEnv(), 1), **field)
    assert not list(root.iterdir())


def test_a_relative_root_is_fixed_before_the_episodes_are_played(tmp_path, monkeypatch):
    def wandering():
        monkeypatch.chdir(tmp_path / "elsewhere")
        yield from play(CountingEnv(), 2)

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "kept")
    assert len(list(swath.write_dataset("space/count-v0", wandering()))) == 2
    assert not list((tmp_path / "elsewhere").iterdir())
    monkeypatch.chdir(tmp_path)
    opened = [swath.Dataset("space/count-v0"), swath.Dataset("kept/space/count-v0")]
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert [len(list(each)) for each in opened] == [2, 2]


def test_a_batch_or_a_slice_in_the_wrong_place_gets_the_cure():
    with swath.Sampler(swath.WorkerFactory("CartPole-v1"), swath.RandomPolicy()) as sampler:
        batch = sampler.sample(episodes=2)
    with pytest.raises(swath.InputError, match=r"such as batch.episodes\(\), not one EpisodeBatch"):
        swath.write_dataset("whole-v0", batch)
    with pytest.raises(swath.InputError, match="takes one episode's number"):
        swath.write_dataset("whole-v0", batch.episodes())[:1]


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"actions": [7]}, "action has values outside"), ({"observations": [[0], [1]]}, "observation has shape")],
)
def test_an_episode_that_does_not_fit_its_spaces_leaves_no_dataset(fault, message):
    good = {"observations": [0, 1], "actions": [1], "rewards": [1]}
    good |= dict.fromkeys(["observation_space", "action_space"], spaces.Discrete(2))
    with pytest.raises(swath.InputError, match=message):
        swath.write_dataset("mixed-v0", [swath.Episode(**good | fault), swath.Episode(**good)])
    assert len(swath.write_dataset("mixed-v0", [swath.Episode(**good)])) == 1
