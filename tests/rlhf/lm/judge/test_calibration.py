import math
import random
from dataclasses import replace

import pytest

from rlhf.judging.calibration import estimate_calibration, harden_labels, scale_labels
from rlhf.lm.judge.interface import FunctionJudge
from rlhf.lm.judge.labeller import create_judge_labeller
from rlhf.lm.judge.pairwise import label
from rlhf_data import Preference, Query, Store
from rlhf_data.records import parse_comparisons

QUERY = Query(("++", "+", "x"), "Give me pluses.")


def test_scale_labels_gives_a_noiseless_judge_the_target_rms(count_pluses, instructions):
    (result,) = label(FunctionJudge(count_pluses), [QUERY], instructions)
    scaled = scale_labels(result, estimate_calibration([result]).scale)
    assert all(0.5 < p < 0.65 for _, _, p in result.comparisons)
    expected = [1 / (1 + math.exp(-margin * 3 / 2**0.5)) for margin in (1, 2, 1)]
    assert [p for _, _, p in scaled.comparisons] == pytest.approx(expected)


@pytest.mark.parametrize(("bias", "noise_std"), [(0, 1e-7), (15, 1), (0, 3)])
def test_estimate_calibration_keeps_noise_near_half(bias, noise_std, instructions, create_pairs):
    rng = random.Random(0)
    judge = FunctionJudge(lambda _: (rng.gauss(bias, noise_std), 0))
    results = label(judge, [pair.query for pair in create_pairs(range(100))], instructions)
    calibration = estimate_calibration(results)
    assert calibration.has_signal is False
    for result in results:
        p = scale_labels(result, calibration.scale).comparisons[0].p
        assert abs(p - 0.5) < 0.02 and (p > 0.5) == (result.comparisons[0].p > 0.5)


def test_estimate_calibration_does_not_amplify_rounding_errors(
    count_pluses, instructions, create_pairs
):
    judge = FunctionJudge(lambda prompt: [1e-7 * logit for logit in count_pluses(prompt)])
    results = label(judge, [pair.query for pair in create_pairs(range(20))], instructions)
    calibration = estimate_calibration(results)
    assert (calibration.has_signal, calibration.scale) == (False, 1)


def test_estimate_calibration_recovers_the_planted_noise_fraction(
    count_pluses, instructions, create_pairs
):
    rng = random.Random(0)

    def compute_logits(prompt):  # The signal's mean square is 7, and the noise adds 14 / 2.
        first, second = count_pluses(prompt)
        return first + rng.gauss(0, 14**0.5), second

    queries = [pair.query for pair in create_pairs(range(1000))]
    calibration = estimate_calibration(label(FunctionJudge(compute_logits), queries, instructions))
    assert calibration.has_signal
    assert calibration.order_consistency == pytest.approx(0.5, abs=0.07)


def test_estimate_calibration_does_not_scale_a_single_order(count_pluses, instructions):
    results = label(FunctionJudge(count_pluses), [QUERY] * 9, replace(instructions, swap=False))
    calibration = estimate_calibration(results)
    assert (calibration.has_signal, calibration.scale) == (None, 1)


@pytest.mark.parametrize("assume_signal", [False, True])
def test_create_judge_labeller_amplifies_noise_only_if_signal_is_assumed(
    assume_signal, instructions, create_pairs, capsys
):
    rng = random.Random(0)
    judge = FunctionJudge(lambda _: (rng.gauss(0, 1), 0))
    labeller = create_judge_labeller(judge, instructions, True, assume_signal=assume_signal)
    results = labeller.label_queries([pair.query for pair in create_pairs(range(64))])
    assert (max(result.comparisons[0].p for result in results) > 0.52) == assume_signal
    assert ("no signal" in capsys.readouterr().out) != assume_signal


def test_harden_labels_keeps_winners_and_ties():
    soft = Preference(QUERY, parse_comparisons([[0, 1, 0.51], [0, 2, 0.5], [1, 2, 0.2]]))
    assert [p for _, _, p in harden_labels(soft).comparisons] == [1, 0.5, 0]


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 0.5506), ({"calibrate": True}, 0.893), ({"hard": True}, 1)]
)
def test_create_judge_labeller_stores_labels_and_skips(
    options, expected, count_pluses, instructions, tmp_path
):
    judge = FunctionJudge(lambda prompt: 1 / 0 if "bad" in prompt else count_pluses(prompt))
    labeller = create_judge_labeller(judge, instructions, **options)
    store = Store.create(tmp_path, {"kind": "text"})
    assert labeller.submit_queries(store, [Query(("bad", "good")), QUERY]) == []
    assert store.get_counts() == {"queries": 2, "labels": 1, "skips": 1}
    (result,) = labeller.label_queries([QUERY])
    assert result.comparisons[0].p == pytest.approx(expected, abs=1e-3)
