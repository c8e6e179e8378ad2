from dataclasses import replace

import pytest

from rlhf.lm.judge.config import LabelConfig
from rlhf.lm.judge.interface import FunctionJudge
from rlhf.lm.judge.labelling import label_data
from rlhf_data import InputError, Preference, Store
from rlhf_data.sources import Columns, read

pytestmark = pytest.mark.slow


@pytest.fixture
def config(create_pairs, write_source, tmp_path):
    """Prompts 0 to 49 are for fitting, and 40 to 99 for labelling."""
    return LabelConfig(
        data=write_source(create_pairs(range(40, 100))),
        fit_labels=write_source(create_pairs(range(50)), "fit.jsonl"),
        out=tmp_path / "run",
    )


def test_fit_labels_learns_a_planted_signal_and_excludes_its_prompts(config, feature_judge):
    summary = label_data(config, feature_judge)
    assert summary["has_signal"] and summary["agreement"] > 0.85
    assert (summary["labelled"], summary["excluded_from_agreement"]) == (60, 10)
    assert summary["compared"] == 50
    assert (summary["head"]["layer"], summary["head"]["prompts"]) == (7, 50)
    audits = [record.audit for record in read(config.out / "labels.jsonl")]
    assert {(audit["method"], audit["head"]["layer"]) for audit in audits} == {("fitted_head", 7)}
    assert ["prompt_used_for_fitting" in audit for audit in audits] == [True] * 10 + [False] * 50
    assert not (config.out / ".features").exists()


def test_fit_labels_reports_no_signal_for_random_labels(
    config, feature_judge, create_pairs, write_source, capsys
):
    write_source(create_pairs(range(50), random_labels=True), "fit.jsonl")
    summary = label_data(config, feature_judge)
    assert summary["has_signal"] is False and summary["distance_from_half"] < 0.01
    assert "no signal" in capsys.readouterr().out


def test_feature_cache_avoids_every_repeated_forward_pass(config, feature_judge, tmp_path):
    config = replace(config, feature_cache=tmp_path / "cache")
    label_data(config, feature_judge)
    assert len(feature_judge.prompts) == 2 * 100
    label_data(replace(config, out=tmp_path / "second"), feature_judge)
    assert len(feature_judge.prompts) == 2 * 100
    first, second = (list(read(tmp_path / name / "labels.jsonl")) for name in ("run", "second"))
    assert first == second
    feature_judge.name = "another"
    label_data(replace(config, out=tmp_path / "third"), feature_judge)
    assert len(feature_judge.prompts) == 4 * 100


def test_fit_labels_resumes_from_cached_features(
    config, feature_judge, create_pairs, write_source, monkeypatch
):
    compute_features = feature_judge.compute_features

    def interrupt_at_prompt_60(prompts):
        if any("q60\n" in prompt.body for prompt in prompts):
            raise KeyboardInterrupt
        return compute_features(prompts)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(feature_judge, "compute_features", interrupt_at_prompt_60)
        label_data(config, feature_judge)
    write_source(create_pairs(range(49)), "fit.jsonl")
    with pytest.raises(InputError, match="changed"):
        label_data(replace(config, resume=True), feature_judge)
    write_source(create_pairs(range(50)), "fit.jsonl")
    assert label_data(replace(config, resume=True), feature_judge)["labelled"] == 60
    assert len(feature_judge.prompts) == 2 * (50 + 60)


def test_review_store_queues_uncertain_queries_and_refits_the_head(config, feature_judge, tmp_path):
    label_data(replace(config, review=5), feature_judge)
    store = Store(config.out / "review")
    pending = store.get_pending_queries()
    labels = list(read(config.out / "labels.jsonl"))[10:]
    labels.sort(key=lambda record: abs(record.comparisons[0].p - 0.5))
    assert list(pending.values()) == [record.query for record in labels[:5]]
    store.add([Preference.pair(labels[0].query, 1)])
    refit = replace(config, out=tmp_path / "refit", fit_labels=str(store.directory))
    head = label_data(refit, feature_judge)["head"]
    assert (head["records"], head["data"]["unlabelled"]) == (51, 5)


def test_fit_labels_reads_its_source_with_or_without_the_column_flags(
    config, feature_judge, write_jsonl
):
    rows = [{"q": f"q{n}", "a": "+++", "b": "xxx", "best": "A"} for n in range(12)]
    columns = Columns(
        prompt_column="q",
        response_columns=("a", "b"),
        winner_columns=("best",),
        first_wins=("A",),
        second_wins=("B",),
    )
    config = replace(config, data=write_jsonl(rows, "sheet.jsonl"), columns=columns)
    assert label_data(config, feature_judge)["head"]["records"] == 50
    config = replace(config, fit_labels=config.data, out=config.out.with_name("second"))
    summary = label_data(config, feature_judge)
    assert summary["head"]["records"] == 12 and "agreement" not in summary


def test_fit_labels_rejects_unusable_input(config, feature_judge, create_pairs, write_source):
    with pytest.raises(InputError, match="not a local model"):
        label_data(config, FunctionJudge(lambda _: (0, 0)))
    write_source([record.query for record in create_pairs(range(50))], "fit.jsonl")
    with pytest.raises(InputError, match="needs labelled rows"):
        label_data(config, feature_judge)
    write_source(create_pairs(range(9)), "fit.jsonl")
    with pytest.raises(InputError, match="at least 10 distinct prompts"):
        label_data(config, feature_judge)


def test_fit_labels_makes_a_random_local_model_a_judge(config, tiny_model_path):
    summary = label_data(replace(config, model=tiny_model_path()))
    assert summary["has_signal"] and summary["agreement"] > 0.85
