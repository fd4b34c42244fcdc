import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal

from swath import nested
from swath.episodes.episode import Episode
from swath.errors import InputError

FLAG = {"neg_index_as_lookback": True}
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.fixture(params=["list", "numpy"])
def form(request):
    return Episode.to_numpy if request.param == "numpy" else lambda episode: episode


def counting(steps=5, lookback=2, **keywords):
    """Observations count from 10, actions from 20, rewards from 30, values from 40 and frames from 50."""
    defaults = {
        "id_": "a",
        "observations": [10 + t for t in range(steps + 1)],
        "actions": [20 + t for t in range(steps)],
        "rewards": [30 + t for t in range(steps)],
        "infos": [{"t": t} for t in range(steps + 1)],
        "extra_model_outputs": {"value": [40 + t for t in range(steps)]},
        "frames": [50 + t for t in range(steps + 1)],
        "t_started": lookback,
        "len_lookback_buffer": lookback,
    }
    return Episode(**defaults | keywords)


def observing(observations, **keywords):
    zeros = [0] * (len(observations) - 1)
    return Episode(observations=observations, actions=zeros, rewards=zeros, **keywords)


def step(episode, t, **keywords):
    defaults = {"extra_model_outputs": {"value": 40 + t}, "frame": 51 + t}
    episode.add_env_step(11 + t, 20 + t, 30 + t, {"t": t + 1}, **defaults | keywords)


def plain(values):
    return np.asarray(values).tolist()


def items(values):
    return values if isinstance(values, list) else nested.unbatch(values)


def lookback_and_chunk(episode):
    return plain(episode.get_observations(slice(-99, 0), **FLAG)), plain(episode.get_observations())


@pytest.mark.parametrize(
    ("indices", "options", "expected"),
    [
        (None, {}, [12, 13, 14, 15]),
        (0, {}, 12),
        (-1, {}, 15),
        ([0, -1], {}, [12, 15]),
        (-5, {}, 11),
        (-7, {"fill": 0}, 0),
        (-1, FLAG, 11),
        (slice(-2, 1), FLAG, [10, 11, 12]),
        (slice(-8, None), {}, [10, 11, 12, 13, 14, 15]),
        (slice(-8, None), {"fill": 0}, [0, 0, 10, 11, 12, 13, 14, 15]),
        (slice(2, 6), {"fill": 0}, [14, 15, 0, 0]),
        ([-7, 1, 4], {"fill": -1}, [-1, 13, -1]),
        ([], {}, []),
        (slice(None, None, 2), {}, [12, 14]),
        (slice(None, None, -1), {}, [15, 14, 13, 12]),
        (slice(1, -5, -1), {"fill": 0, **FLAG}, [13, 12, 11, 10, 0, 0]),
    ],
)
def test_indices_give_the_worked_values(form, indices, options, expected):
    assert plain(form(counting()).get_observations(indices, **options)) == expected


@pytest.mark.parametrize(("index", "options"), [(-7, {}), (4, {}), ([0, 4], {}), (-3, FLAG), (-7, FLAG)])
def test_an_index_before_the_lookback_or_after_the_end_raises(form, index, options):
    with pytest.raises(IndexError, match="outside the 4 observations"):
        form(counting()).get_observations(index, **options)


def test_a_filled_slice_that_overruns_both_ends_has_the_length_asked_for(form):
    got = form(counting()).get_observations(slice(-4, 6), fill=0, **FLAG)
    assert plain(got) == [0, 0, 10, 11, 12, 13, 14, 15, 0, 0]


def test_numpy_integers_and_arrays_work_as_indices(form):
    episode = form(counting())
    assert plain(episode.get_observations(np.int8(-1))) == plain(episode.get_observations(np.array(3))) == 15
    assert plain(episode.get_observations(np.array([0, -5]))) == [12, 11]
    assert plain(episode.get_observations(slice(np.uint8(1), np.int64(3)))) == [13, 14]
    assert len(episode[np.int64(1) : np.int64(3)]) == 2


def test_lists_given_to_the_constructor_are_steps():
    episode = Episode(observations=[0, 1, 2], actions=[0, 1], rewards=[1, 2])
    assert (len(episode), episode.lookback, episode.t, episode.get_return()) == (2, 0, 2, 3)
    assert (episode.get_infos(), episode.parameters) == ([{}, {}, {}], {})
    assert isinstance(episode.id_, str) and episode.id_ != Episode().id_


def test_lookback_counts_towards_neither_length_nor_return(form):
    episode = form(counting(agent_id="red", truncated=True))
    assert (len(episode), episode.env_steps(), episode.t, episode.get_return()) == (3, 3, 5, 99)
    assert (list(episode.rewards), episode.actions[-4], episode.infos[0]) == ([32, 33, 34], 21, {"t": 2})
    assert repr(episode) == "Episode('a', agent='red', t=2..5, lookback=2, return=99, truncated)"


def test_a_slice_keeps_the_length_of_the_lookback(form):
    episode = form(counting())
    part = episode[1:3]
    assert lookback_and_chunk(part) == ([11, 12], [13, 14, 15])
    assert (part.id_, part.t_started, part.is_numpy) == ("a", 3, episode.is_numpy)
    assert lookback_and_chunk(episode.slice(slice(1, 2), len_lookback_buffer=9)) == ([10, 11, 12], [13, 14])


def test_only_a_slice_that_reaches_the_end_is_done(form):
    episode = form(counting(terminated=True))
    assert episode[1:].is_terminated and not episode[:-1].is_done


def test_a_cut_starts_at_the_last_observation_and_takes_steps(form):
    rest = form(counting(parameters={"mass": 2.0})).cut(1)
    assert lookback_and_chunk(rest) == ([14], [15])
    assert (len(rest), rest.t_started, rest.parameters) == (0, 5, {"mass": 2.0})
    step(rest, 5)
    assert rest.get_actions([-2, -1]) == [24, 25]


def test_fill_has_the_structure_shapes_and_dtypes_of_an_item(form):
    episode = form(observing([{"image": np.uint8([1, 2]), "arm": (np.float32(3),)}]))
    filled = items(episode.get_observations(slice(-2, None), fill=0.0))[0]
    assert_equal(filled, {"image": np.array([0, 0]), "arm": (0,)})
    assert (filled["image"].dtype, filled["arm"][0].dtype) == (np.uint8, np.float32)
    assert episode.get_infos([-2, -1], fill={"none": 1}) == [{"none": 1}, {}]


@pytest.mark.parametrize("fill", [-1, 0.5, np.nan])
def test_a_fill_that_the_dtype_cannot_hold_is_not_mangled(form, fill):
    assert_equal(plain(form(observing([np.uint8(7)])).get_observations([0, 1], fill=fill)), [7, fill])


def test_fill_before_the_first_action_takes_its_shape_from_the_space_or_the_last_chunk(form):
    episode = form(observing([0], action_space=spaces.Dict(push=spaces.Box(-1, 1, (2,)))))
    assert_equal(items(episode.get_actions([-1], fill=0)), [{"push": np.zeros(2)}])
    rest = form(Episode(observations=[0, 1], actions=[np.ones(3)], rewards=[0]).cut())
    assert plain(rest.get_actions(-1, fill=0)) == [0, 0, 0]


def test_one_hot_respects_start_and_is_all_zeros_where_filled(form):
    episode = form(observing([8, 5], observation_space=spaces.Discrete(4, start=5)))
    got = episode.get_observations(slice(-3, None), fill=5, one_hot_discrete=True)
    assert plain(got) == [[0, 0, 0, 0], [0, 0, 0, 1], [1, 0, 0, 0]]
    assert plain(episode.get_observations(0, one_hot_discrete=True)) == [0, 0, 0, 1]
    assert plain(episode.get_observations(2, fill=5, one_hot_discrete=True)) == [0, 0, 0, 0]


def test_one_hot_reaches_the_discrete_parts_of_nested_spaces(form):
    arm = spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[0, -1]), spaces.Box(0, 1, (1,))])
    action = {"arm": (np.array([1, -1]), np.array([0.5])), "grip": 0}
    space = spaces.Dict(arm=arm, grip=spaces.Discrete(2))
    episode = form(Episode(observations=[0, 1], actions=[action], rewards=[0], action_space=space))
    filled, real = items(episode.get_actions([-2, -1], fill=1, one_hot_discrete=True))
    assert nested.map_leaves(plain, real) == {"arm": ([0, 1, 1, 0, 0], [0.5]), "grip": [1, 0]}
    assert nested.map_leaves(plain, filled) == {"arm": ([0, 0, 0, 0, 0], [1]), "grip": [0, 0]}


def test_setters_follow_the_index_rules(form):
    episode = form(counting())
    episode.set_observations(new_data=1, at_indices=-1, **FLAG)
    episode.set_observations(new_data=np.array([2, 3]), at_indices=[-1, 0])
    episode.set_actions(new_data=[4, 5], at_indices=slice(None, None, 2))
    episode.set_rewards(new_data=[0.5, 0.25, 0])
    episode.set_infos(new_data={"new": 1}, at_indices=0)
    episode.set_frames(new_data=7, at_indices=-1)
    episode.set_extra_model_outputs(key="value", new_data=0.5, at_indices=1)
    assert lookback_and_chunk(episode) == ([10, 1], [3, 13, 14, 2])
    assert (plain(episode.get_actions()), episode.get_return()) == ([4, 23, 5], 0.75)
    assert (episode.get_infos(0), episode.get_frames(-1)) == ({"new": 1}, 7)
    assert plain(episode.get_extra_model_outputs("value")) == [42, 0.5, 44]
    with pytest.raises(IndexError):
        episode.set_rewards(new_data=0, at_indices=3)


@pytest.mark.parametrize("new_data", [[(5, {"x": 7}), (6, {"x": 8})], (np.int8([5, 6]), {"x": np.int8([7, 8])})])
def test_nested_values_are_set_from_a_list_or_a_batch(form, new_data):
    episode = form(observing([(1, {"x": 3}), (2, {"x": 4})]))
    episode.set_observations(new_data=new_data)
    assert list(episode.observations) == [(5, {"x": 7}), (6, {"x": 8})]


def test_a_new_extra_model_output_has_zeros_in_the_lookback(form):
    episode = form(counting())
    episode.set_extra_model_outputs(key="advantage", new_data=np.array([1.0, 2.0, 3.0]))
    episode.validate()
    assert plain(episode.to_arrays()["extra_model_outputs"]["advantage"]) == [0, 0, 1, 2, 3]


def test_an_env_that_changes_one_array_or_info_in_place_cannot_change_stored_data():
    array, info, episode = np.zeros(1), {"seen": []}, Episode()
    episode.add_env_reset({"x": array}, info, frame=array)
    array += 1
    episode.add_env_step({"x": array}, array, 0, info, extra_model_outputs={"state": (array,)}, frame=array)
    built = observing([array, array])
    array += 1
    info["seen"].append(1)
    data = episode.to_arrays()
    assert plain(data["observations"]["x"]) == plain(data["frames"]) == [[0], [1]]
    assert plain(data["actions"]) == plain(data["extra_model_outputs"]["state"][0]) == [[1]]
    assert data["infos"] == [{"seen": []}] * 2
    assert plain(built.get_observations()) == [[1], [1]]


@pytest.mark.parametrize("derive", [lambda e: e[:], lambda e: e.cut(1), lambda e: Episode.from_state(e.get_state())])
def test_cuts_slices_and_states_share_no_storage_with_their_source(form, derive):
    episode = form(observing([np.zeros(2), np.ones(2)], parameters={"sizes": [1]}))
    other = derive(episode)
    other.get_observations(-1)[:] = 9
    other.get_infos(-1)["changed"] = True
    other.parameters["sizes"].append(2)
    assert plain(episode.get_observations(-1)) == [1, 1]
    assert (episode.get_infos(-1), episode.parameters) == ({}, {"sizes": [1]})


def test_state_restores_the_data_the_form_and_the_rest(form):
    episode = form(counting(agent_id=1, terminated=True, action_space=spaces.Discrete(30), parameters={"g": 9}))
    restored = Episode.from_state(pickle.loads(pickle.dumps(episode.get_state())))
    assert_equal(restored.to_arrays(), episode.to_arrays())
    assert (repr(restored), restored.is_numpy) == (repr(episode), episode.is_numpy)
    assert (restored.action_space, restored.parameters) == (spaces.Discrete(30), {"g": 9})
    assert not Episode.from_state(form(Episode()).get_state()).is_reset


def test_to_arrays_includes_the_lookback_and_leaves_the_form_alone():
    episode = counting(steps=2, lookback=1, frames=None)
    data = episode.to_arrays()
    assert data.pop("infos") == [{"t": 0}, {"t": 1}, {"t": 2}]
    assert nested.map_leaves(np.ndarray.tolist, data) == {
        "observations": [10, 11, 12],
        "actions": [20, 21],
        "rewards": [30, 31],
        "extra_model_outputs": {"value": [40, 41]},
        "frames": None,
    }
    assert not episode.is_numpy


def test_from_arrays_neither_copies_its_arrays_nor_writes_to_them():
    x = np.arange(3)
    episode = Episode.from_arrays(observations={"x": x}, actions=x[:2], rewards=x[1:], len_lookback_buffer=1)
    assert episode.is_numpy and episode.to_arrays()["observations"]["x"] is x
    assert (len(episode), episode.get_return(), episode.get_infos()) == (1, 2, [{}, {}])
    episode.set_observations(new_data={"x": 9}, at_indices=0)
    assert (plain(episode.get_observations()["x"]), plain(x)) == ([9, 2], [0, 1, 2])


def test_a_chunk_without_steps_takes_its_shapes_and_extra_outputs_from_the_next():
    first = Episode.from_arrays(id_="a", observations=np.array([np.nan]), actions=None)
    keywords = {"actions": [{"x": 1}], "rewards": [2], "extra_model_outputs": {"value": [3]}}
    first.concat_episode(Episode("a", observations=[np.nan, 1.0], **keywords))
    assert (plain(first.get_actions()["x"]), first.get_extra_model_outputs("value").tolist()) == ([1], [3])


def following(**keywords):
    return Episode(**{"id_": "a", "observations": [15], "frames": [55], "t_started": 5} | keywords)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda e: e.add_env_reset(0), "already reset"),
        (lambda e: step(e, 5, extra_model_outputs=None), r"outputs \['value'\] on every step"),
        (lambda e: step(e, 5, extra_model_outputs={"value": 1, "new": 2}), "on every step"),
        (lambda e: step(e, 5, frame=None), "a frame with every observation"),
        (lambda e: e.add_env_step(0, 0, None, extra_model_outputs={"value": 1}, frame=0), "one number"),
        (lambda e: e.concat_episode(following(id_="b")), "the id b"),
        (lambda e: e.concat_episode(following(agent_id="blue")), "agent, 'blue'"),
        (lambda e: e.concat_episode(following(t_started=6)), "ends at t=5; the next starts at t=6"),
        (lambda e: e.concat_episode(following(observations=[16])), "another observation"),
        (lambda e: e.concat_episode(following(frames=None)), "frames in both"),
        (lambda e: e.concat_episode(counting(6, 5, extra_model_outputs={})), "on every step"),
        (lambda e: e.get_actions(one_hot_discrete=True), "action_space="),
        (lambda e: e.get_extra_model_outputs("valu"), "did you mean value"),
        (lambda e: e.get_rewards(1.0), "must be integers"),
        (lambda e: e.get_rewards(np.array([True, False])), "must be integers"),
        (lambda e: e.get_rewards(slice(0, 1, 0)), "other than 0"),
        (lambda e: e.set_rewards(new_data=[1, 2]), "3 rewards from 2 values"),
        (lambda e: e.set_rewards(new_data=1), "must be a list"),
        (lambda e: e.set_extra_model_outputs(key="new", new_data=[1]), "3 steps, but new has 1"),
        (lambda e: e.set_extra_model_outputs(key="new", new_data=1, at_indices=0), "unknown extra"),
        (lambda e: e[0], "consecutive steps"),
        (lambda e: e[::2], "consecutive steps"),
        (lambda e: e.cut(-1), "0 or more"),
    ],
)
def test_misuse_raises_and_leaves_the_episode_as_it_was(misuse, message):
    episode = counting()
    with pytest.raises(InputError, match=message):
        misuse(episode)
    assert episode.get_state() == counting().get_state()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: step(Episode(), 0), "add_env_reset first"),
        (lambda: Episode().cut(), "add_env_reset first"),
        (lambda: step(counting(terminated=True), 5), "has ended"),
        (lambda: counting(truncated=True).cut(), "has ended"),
        (lambda: counting(truncated=True).concat_episode(following()), "has ended"),
        (lambda: step(counting().to_numpy(), 5), "NumPy form"),
        (lambda: Episode().to_numpy().add_env_reset(0), "NumPy form"),
        (lambda: counting(observations=[1], infos=None), "5 actions need 6 observations, not 1"),
        (lambda: counting(rewards=[1]), "5 actions need 5 rewards, not 1"),
        (lambda: counting(infos=[{}]), "need 6 infos"),
        (lambda: counting(extra_model_outputs={"value": [1]}), "need 5 value"),
        (lambda: counting(lookback=6), "only 5 steps"),
        (lambda: Episode.from_arrays(observations=(np.zeros(1), np.zeros(2))), "common length"),
        (lambda: observing([np.zeros(1), np.zeros(2)]).to_numpy(), "observations: cannot batch"),
        (lambda: counting().to_numpy().set_actions(new_data=np.zeros(2), at_indices=0), "have the shapes"),
        (lambda: counting(action_space=spaces.Discrete(2)).get_actions(one_hot_discrete=True), "not in"),
        (lambda: counting(frames=None).get_frames(), "no frames"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()


def model_get(values, lookback, indices, flag, fill):
    """What a getter should give, from a plain list. Fill is real padding, on both sides."""
    padding = [] if fill is None else [fill] * 40
    padded, zero, end = padding + values + padding, len(padding) + lookback, len(padding) + len(values)
    if not isinstance(indices, slice):
        found = dict(enumerate(padded))
        return [found.get(i + (zero if i >= 0 or flag else end)) for i in indices]
    ends = (zero, end) if indices.step > 0 else (end - 1, zero - 1)
    start, stop = (
        default if i is None else i + (zero if i >= 0 or flag else end)
        for i, default in zip((indices.start, indices.stop), ends, strict=True)
    )
    # A list would read a negative bound from its end.
    start, stop = (at if at >= 0 else -999 for at in (start, stop))
    return padded[start : stop : indices.step]


index = st.integers(-12, 12)
bound = st.none() | index
requests = st.lists(index, max_size=4) | st.builds(slice, bound, bound, st.sampled_from([1, 1, 2, 3, -1, -2]))


@quick
@given(st.integers(0, 4), st.integers(0, 5), requests, st.booleans(), st.sampled_from([None, 0, -1]))
def test_getters_agree_with_a_plain_list(lookback, length, indices, flag, fill):
    steps = lookback + length
    for episode in (counting(steps, lookback), counting(steps, lookback).to_numpy()):
        for get, values in [
            (episode.get_observations, range(10, 11 + steps)),
            (episode.get_actions, range(20, 20 + steps)),
            (episode.get_rewards, range(30, 30 + steps)),
            (episode.get_frames, range(50, 51 + steps)),
        ]:
            expected = model_get(list(values), lookback, indices, flag, fill)
            if None in expected:
                with pytest.raises(IndexError):
                    get(indices, neg_index_as_lookback=flag, fill=fill)
            else:
                assert plain(get(indices, neg_index_as_lookback=flag, fill=fill)) == expected


def assert_holds(episode, first, start, stop):
    """The episode holds the times from `first` to `stop` of a counting episode, and starts at `start`."""
    episode.validate()
    assert (episode.lookback, episode.t_started, episode.t) == (start - first, start, stop)
    assert episode.get_return() == sum(range(30 + start, 30 + stop))
    data = episode.to_arrays()
    assert plain(data["observations"]) == list(range(10 + first, 11 + stop))
    assert plain(data["actions"]) == list(range(20 + first, 20 + stop))
    assert plain(data["extra_model_outputs"].get("value", [])) == list(range(40 + first, 40 + stop))
    assert plain(data["frames"]) == list(range(50 + first, 51 + stop))
    assert data["infos"] == [{"t": t} for t in range(first, stop + 1)]


@quick
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6), st.booleans(), bound, bound), max_size=4))
def test_random_cuts_slices_and_joins_agree_with_the_uncut_episode(plan):
    chunk, chunks, first, t = Episode(), [], 0, 0
    chunk.add_env_reset(10, {"t": 0}, frame=50)
    for length, lookback, as_numpy, a, b in plan:
        start, t = t, t + length
        for now in range(start, t):
            step(chunk, now)
        chunks.append(chunk.to_numpy() if as_numpy else chunk)
        assert_holds(chunk, first, start, t)
        times = range(start, t)[a:b]
        assert_holds(chunk[a:b], times.start - (start - first), times.start, times.start + len(times))
        chunk, first = chunk.cut(lookback), max(first, t - lookback)
    step(chunk, t, terminated=True)
    whole, *rest = [*chunks, chunk]
    for later in rest:
        whole.concat_episode(later)
    assert_holds(whole, 0, 0, t + 1)
    assert whole.is_terminated and not whole.is_truncated
