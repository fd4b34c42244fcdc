"""Wins, draws and losses."""

from collections.abc import Iterable

from swath.episodes.batch import EpisodeSummary

Sides = tuple[list[float], list[float]]
"""In one game, the returns of the policy's agents and of their opponents."""


def outcome(ours: list[float], theirs: list[float]) -> dict[str, float]:
    """A side wins if its agents earned more on average. A game that lacks a side has no outcome."""
    if not (ours and theirs):
        return {}
    lead = sum(ours) / len(ours) - sum(theirs) / len(theirs)
    return {"win_rate": lead > 0, "draw_rate": lead == 0, "loss_rate": lead < 0}


def outcomes(own: Iterable[EpisodeSummary], opponents: Iterable[EpisodeSummary]) -> dict[str, float]:
    """The shares of complete games that were won, drawn and lost."""
    games: dict[str, Sides] = {}
    for side, episodes in enumerate((own, opponents)):
        for episode in episodes:
            games.setdefault(episode.id_, ([], []))[side].append(episode.return_)
    results = [result for sides in games.values() if (result := outcome(*sides))]
    return {name: sum(each[name] for each in results) / len(results) for name in results[0]} if results else {}
