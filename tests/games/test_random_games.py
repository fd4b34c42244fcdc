"""Random games, through the sampler and by hand, against what their plots say."""

import numpy as np
from games.plays import AtOnce, InTurns, lives, lives_in, plots, sampler_of
from hypothesis import given, settings
from hypothesis import strategies as st

import swath
from swath import MultiAgentEpisode


def policies(named):
    return {"a": swath.RandomPolicy(), "b": swath.RandomPolicy()} if named else swath.RandomPolicy()


@settings(max_examples=120)
@given(
    st.lists(plots, min_size=1, max_size=3),
    st.sampled_from([InTurns, AtOnce]),
    st.fixed_dictionaries(
        {
            "envs_per_worker": st.integers(1, 3),
            "fragment_length": st.integers(1, 6),
            "lookback": st.integers(0, 3),
            "max_episode_length": st.sampled_from([None, None, 1, 3]),
        }
    ),
    st.booleans(),
    st.integers(1, 3),
)
def test_the_sampler_stores_what_was_paid_wherever_it_cuts(plots, kind, options, named, fragments):
    envs = []
    with sampler_of(lambda: envs.append(kind(plots)) or envs[-1], policies(named), **options) as sampler:
        results = [sampler.sample(fragments * len(envs) * options["fragment_length"]) for _ in range(3)]
    batches = [batch for result in results for batch in (result.values() if named else [result])]
    games = sorted(MultiAgentEpisode.from_batches(results), key=lambda game: int(game.id_))
    env_of = {str(id_): env for x in batches for id_, env in zip(x.chunks.episode_id, x.chunks.env, strict=True)}

    for index, env in enumerate(envs):
        expected = [lives(plot, kind is InTurns, t, options["max_episode_length"]) for plot, t in env.played]
        assert [lives_in(game) for game in games if env_of[game.id_] == index] == [each for each in expected if each]
    for game in games:
        for agent, episode in game.agent_episodes.items():
            seen = episode.get_observations()
            assert (seen[:, 1] == int(agent[2:])).all()
            assert seen[1:, 3].tolist() == episode.get_actions().tolist()  # the env got the stored actions
            assert [info["t"] for info in episode.infos] == seen[:, 2].tolist()
        for t in range(len(game) + 1):
            assert all(seen[2] == game.env_t_started + t for seen in game.get_observations(t).values())

    whole = {(game.id_, agent): episode for game in games for agent, episode in game.agent_episodes.items()}
    for batch in batches:
        for chunk, earned in zip(batch.episodes(), batch.returns(), strict=True):
            episode = whole[chunk.id_, chunk.agent_id]
            part = episode.slice(slice(chunk.t_started, chunk.t), len_lookback_buffer=options["lookback"])
            np.testing.assert_equal(chunk.to_arrays(), part.to_arrays())
            assert earned == episode[: chunk.t].get_return()


@settings(max_examples=25)
@given(plots, st.sampled_from([InTurns, AtOnce]), st.integers(1, 4), st.booleans())
def test_games_from_single_batches_join_into_the_game_from_all(plot, kind, fragment_length, named):
    with sampler_of(lambda: kind([plot]), policies(named), fragment_length=fragment_length, lookback=1) as sampler:
        results = [sampler.sample() for _ in range(8)]
    joined = {}
    for chunk in (chunk for result in results for chunk in MultiAgentEpisode.from_batches(result)):
        if joined.setdefault(chunk.id_, chunk) is not chunk:
            joined[chunk.id_].concat_episode(chunk)
    for game in MultiAgentEpisode.from_batches(results):
        np.testing.assert_equal(joined[game.id_].get_state(), game.get_state())


def play_by_hand(plot, in_turns, cuts=(), lookback=0):
    """The chunks so far, after each step. An observation ends with its env step, and so does an action."""

    def shown(t):
        return {x: (0, 0, t) for x in plot[t].pay if not in_turns or x in (plot[t].mover, *plot[t].ends)}

    chunks = [MultiAgentEpisode("game")]
    chunks[0].add_env_reset(shown(0))
    for t, scene in list(enumerate(plot))[1:]:
        if t in cuts:
            chunks.append(MultiAgentEpisode.from_state(chunks[-1].cut(lookback).get_state()))
        movers = [plot[t - 1].mover] if in_turns else plot[t - 1].living
        assert chunks[-1].get_agents_to_act() == movers
        flags = {f"{how}s": {x: own == how for x, own in scene.ends.items()} for how in ("terminated", "truncated")}
        outputs = {agent: {"value": -t} for agent in movers}
        chunks[-1].add_env_step(shown(t), dict.fromkeys(movers, t - 1), scene.pay, **flags, extra_model_outputs=outputs)
        yield t, chunks


@settings(max_examples=80)
@given(plots, st.booleans(), st.sets(st.integers(1, 8)), st.integers(0, 3))
def test_a_game_built_by_hand_keeps_what_was_paid_wherever_it_is_cut(plot, in_turns, cuts, lookback):
    for t, chunks in play_by_hand(plot, in_turns, cuts, lookback):
        assert chunks[-1].is_done == (t == len(plot) - 1)
        for agent in {agent for scene in plot for agent in scene.pay}:
            stored = sum(chunk.get_agent_returns().get(agent, 0) for chunk in chunks)
            paid = sum(scene.pay.get(agent, 0) for scene in plot[: t + 1])
            assert stored + chunks[-1].pending_rewards.get(agent, 0) == paid
    for chunk in chunks:
        for t in range(-chunk.env_t_started, len(chunk)):
            at = chunk.env_t_started + t
            assert set(chunk.get_actions(t, neg_index_as_lookback=True).values()) <= {at}
    game, *rest = chunks
    for chunk in rest:
        game.concat_episode(chunk)
    *_, (_, (uncut,)) = play_by_hand(plot, in_turns)
    assert game.get_state() == uncut.get_state()
    expected = lives(plot, in_turns)
    assert lives_in(game) == expected
    for t in range(len(game)):
        acted = {x: rewards[times.index(t)] for x, (times, rewards, _) in expected.items() if t in times[:-1]}
        assert game.get_rewards(t) == acted
        assert game.get_extra_model_outputs("value", t) == dict.fromkeys(acted, -t - 1)
