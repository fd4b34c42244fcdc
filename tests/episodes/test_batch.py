"""Packing, splitting and joining batches."""

import pickle

import numpy as np
import pytest
from episodes.plain_lists import Piece, as_batch, as_episode, assert_holds, cut_episodes, info, join, reward
from episodes.plain_lists import scattered_pieces as scattered
from hypothesis import given, settings
from hypothesis import strategies as st

from swath import Episode, EpisodeBatch, InputError

few = settings(max_examples=30)


def short(id_=None, **keywords):
    return Episode(id_, **{"observations": [0, 1, 2], "actions": [0, 1], "rewards": [1, 2]} | keywords)


@few
@given(scattered())
def test_episodes_come_back_as_they_went_in(pieces):
    batch = pickle.loads(pickle.dumps(as_batch(pieces)))
    assert_holds(batch, pieces)
    assert_holds(EpisodeBatch.from_episodes(batch.episodes()), pieces)


@few
@given(scattered())
def test_joined_and_split_unite_the_chunks_that_meet(pieces):
    batch, runs = as_batch(pieces), join(pieces)
    assert_holds(batch.joined(), runs)
    for part, run in zip(batch.split(), runs, strict=True):
        assert_holds(part, [run])


@few
@given(scattered(), scattered(), st.data())
def test_concatenate_and_select_act_like_lists(first, second, data):
    batch, pieces = EpisodeBatch.concatenate([as_batch(first), as_batch(second)]), first + second
    index = data.draw(st.lists(st.integers(-len(pieces), len(pieces) - 1), max_size=4))
    assert_holds(batch, pieces)
    assert_holds(batch.select(index), [pieces[each] for each in index])
    assert_holds(batch.select(slice(None, None, -3)), pieces[::-3])
    assert_holds(batch.select(batch.chunks.done), [piece for piece in pieces if piece.ending])


@few
@given(cut_episodes())
def test_finished_sums_up_each_episode_that_ended(pieces):
    ended = [run for run in join(pieces) if run.ending]
    found = [(each.id_, each.length, each.return_, each.info) for each in as_batch(pieces).joined().finished()]
    expected = [(f"episode {r.episode}", r.stop, sum(map(reward, r.codes)), info(r.codes[-1] + 1)) for r in ended]
    np.testing.assert_equal(found, expected)


def test_a_batch_without_chunks_has_empty_views():
    empty = as_batch([Piece(1, 0, 3)]).select([])
    assert empty.windows(2).observations["parts"][0].shape == (0, 2, 2)
    assert empty.num_steps == len(empty.padded()) == len(empty.steps()) == 0
    assert empty.split() == empty.episodes() == empty.finished() == list(empty.minibatches(2)) == []


def test_agents_of_one_episode_are_never_joined():
    later = short("game", agent_id="b", observations=[2, 3, 4], t_started=2)
    batch = EpisodeBatch.from_episodes([short("game", agent_id="a"), later])
    assert [(each.agent_id, len(each)) for each in batch.joined().episodes()] == [("a", 2), ("b", 2)]
    assert len(batch.windows(3)) == 0


def test_a_fresh_cut_adds_no_steps():
    episode = as_episode(Piece(1, 0, 3))
    batch = EpisodeBatch.from_episodes([episode, episode.cut(2), episode.cut(0)])
    assert (batch.num_steps, len(batch.windows(2, pad=True)), len(batch.padded()), len(batch.split())) == (3, 2, 1, 1)


def test_batches_and_episodes_share_no_arrays():
    episode = as_episode(piece := Piece(1, 0, 4)).to_numpy()
    batch = EpisodeBatch.from_episodes([episode])
    for each in (episode, *batch.episodes()):
        each.to_arrays()["observations"]["code"][:] = each.to_arrays()["rewards"][:] = 0
        each.get_infos(0)["vector"][:] = 0
    for copy in (batch.select(0), batch.joined(), *batch.split()):
        copy.columns["actions"][:] = 0
    assert_holds(batch, [piece])


def test_changing_a_nested_info_of_an_episode_leaves_the_batch_unchanged():
    batch = EpisodeBatch.from_episodes([short(infos=[{"stats": {"hits": n}} for n in range(3)])])
    batch.episodes()[0].get_infos(0)["stats"]["hits"] = 99
    assert batch.episodes()[0].get_infos(0) == {"stats": {"hits": 0}}


@pytest.mark.parametrize(
    "values",
    [[1, 2.5, True], [2**63 + 1, 1, 2], [2**70, 0, -1], ["a", "bc", ""], [(1, 2), (3, 4), (5, 6)], [None, [], {}]],
    ids=repr,
)
def test_info_values_keep_their_value_and_type(values):
    (episode,) = EpisodeBatch.from_episodes([short(infos=[{"key": value} for value in values])]).episodes()
    assert repr([each["key"] for each in episode.get_infos()]) == repr(values)


@pytest.mark.parametrize("value", [0.5, 3, True, "hard"])
def test_an_episode_without_a_parameter_gets_none_from_its_neighbour(value):
    batch = EpisodeBatch.from_episodes([short(parameters={"level": value}), short()])
    assert [each.parameters for each in batch.episodes()] == [{"level": value}, {}]


def test_an_extra_output_that_some_chunks_lack_is_nan_there():
    batch = EpisodeBatch.from_episodes([short(), short(extra_model_outputs={"value": [0.5, 1.5]})])
    np.testing.assert_array_equal(batch.steps()["value"], [np.nan, np.nan, 0.5, 1.5])


def test_masks_in_infos_become_a_column_and_an_episode_without_any_may_take_every_action():
    masked = short(infos=[{"action_mask": [1, 0]}, {"action_mask": [0, 1]}, {}])
    assert EpisodeBatch.from_episodes([masked]).steps().action_masks.tolist() == [[1, 0], [0, 1]]
    assert EpisodeBatch.from_episodes([masked, short()]).steps().action_masks.tolist()[2:] == [[1, 1], [1, 1]]


def test_with_columns_adds_to_a_new_batch_only():
    batch = EpisodeBatch.from_episodes([short()])
    assert batch.with_columns(bonus=np.array([7, 8, 9])).windows(2)["bonus"].tolist() == [[7, 8]]
    assert "bonus" not in batch.columns


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: EpisodeBatch.concatenate([]), "empty list"),
        (lambda: EpisodeBatch.from_episodes([Episode()]), "at least one episode with a step"),
        (lambda: EpisodeBatch.from_episodes([short(), short(observations=np.zeros((3, 2)))]), "observations differ"),
        (lambda: EpisodeBatch.from_episodes([short()]).with_columns(bonus=np.zeros(2)), r"bonus.*\(2,\).*3 rows"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()
