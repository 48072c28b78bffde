import numpy as np
import pandas as pd
import pytest

import homm
from homm.domains.cards import GAMES, HANDS, describe, game_index, toggle, win_probabilities
from homm.experiments.cards import scores
from homm.experiments.scoring import adapt


def test_the_rules_match_all_reference_probabilities(data):
    rows = pd.read_csv(data / "reference/card_win_probabilities.csv")
    types = {"high_card": 0, "match": 1, "pairs_and_high": 2, "straight_flush": 3, "sum_under": 4}
    games = game_index(np.column_stack([rows.game.map(types), rows.iloc[:, 1:4]]))
    hands = np.ravel_multi_index(tuple(rows.iloc[:, 4:8].to_numpy().T), (4, 2, 4, 2))
    assert len(set(zip(games, hands, strict=True))) == 2560
    np.testing.assert_array_equal(win_probabilities()[games, hands], rows.win_probability)


@pytest.mark.parametrize(
    ("holdout", "count", "optimum", "ignored", "correlated"),
    [
        ("targeted", 4, 0.534, (-0.463, 0.368), {"straight flush": 0.274}),
        ("random", 20, 0.549, (-0.444, 0.278), {"high card": 0.396, "pairs": 0.370, "blackjack": 0.456}),
    ],
)
def test_baselines_match_the_paper(card_model, rng, holdout, count, optimum, ignored, correlated):
    domain = homm.Cards(holdout)
    games = scores.by_type(scores.game_rewards(card_model, domain, rng))
    pairs = scores.by_mapping(scores.pair_rewards(card_model, domain, scores.all_games(card_model, domain, rng)))
    assert (~domain.trained).sum() == count
    assert games["Optimal"]["Held out"] == pytest.approx(optimum, abs=1e-3)
    for game, reward in correlated.items():
        assert games["Most correlated game"][f"Held out: {game}"] == pytest.approx(reward, abs=1e-3)
    unmapped = [pairs["Mapping ignored"][f"{name}, held out"] for name in ("Losers", "Switch suit")]
    assert unmapped == pytest.approx(ignored, abs=1e-3)


@pytest.mark.parametrize("holdout", ["targeted", "random"])
def test_only_trained_games_are_in_the_curriculum(holdout):
    domain = homm.Cards(holdout)
    curriculum = domain.curriculum()
    assert domain.trained[game_index(curriculum.tasks)].all()
    assert not {describe(game) for game in GAMES[~domain.trained]} & set(curriculum.descriptions)
    for phrase, pairs in curriculum.mappings.items():
        sources, targets = curriculum.tasks[pairs.T]
        np.testing.assert_array_equal(toggle(sources, phrase.split()[1]), targets)


def test_rows_show_one_sampled_reward_for_the_bet_made(rng):
    rows = homm.Cards().sample(GAMES[None, :3], 3000, rng)
    assert rows.y.shape == (1, 3, 3000, 1)
    assert (rows.y[..., 0].abs() == rows.actions).all()
    assert np.bincount(rows.actions.flatten()).min() > 900


def test_now_try_to_lose(card_model, rng):
    domain = homm.Cards()
    losing = GAMES[~domain.trained]
    winners = adapt(card_model, domain, toggle(losing, "losers"), 1024, rng)
    assert winners[0].predict(HANDS).shape == (64, 3)
    chances = win_probabilities()[game_index(losing)]
    assert scores.rewards(scores.greedy(winners), chances).mean() < -0.3
    assert scores.rewards(scores.greedy(card_model.mapping("Toggle Losers")(winners)), chances).mean() > 0.45


def test_a_trained_game_is_played_from_its_description(card_model):
    task = card_model.task("play blackjack losers suits rule plain suit")
    chances = win_probabilities()[game_index(np.array([[4, 1, 1, 0]]))]
    assert scores.rewards(task.predict(HANDS).argmax(axis=1), chances) > 0.45


@pytest.mark.parametrize(
    ("hand", "actions", "message"),
    [
        ([4, 0, 0, 0], [1], "4 in row 0, column 0; it must be a whole number from 0 to 3"),
        ([0, 0.5, 0, 0], [1], "0.5 in row 0, column 1"),
        ([0, 0, 0, 0], [3], "actions has 3 in row 0"),
        ([0, 0, 0, 0], None, "needs actions="),
    ],
)
def test_bad_experience_is_refused(card_model, hand, actions, message):
    with pytest.raises(homm.HommError, match=message):
        card_model.adapt([hand], [1.0], actions=actions)
