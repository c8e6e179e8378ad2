"""Directories, archives, stores, hub names, Python rows, and the selection of a split."""

import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from source_helpers import read_with_report, write_file

from rlhf_data import Example, InputError, Preference, Query, Store
from rlhf_data.sources import read, read_with_locations


def read_prompt_texts(source, **flags):
    return [record.prompt for record in read_with_report(source, **flags)[0]]


def create_split_rows(*splits):
    return [{"Split": split, "prompt": f"q{index}"} for index, split in enumerate(splits)]


@pytest.mark.slow
def test_read_accepts_datasets_in_memory_on_disk_and_zipped(tmp_path):
    from datasets import Dataset, DatasetDict

    splits = DatasetDict(
        {name: Dataset.from_list([{"prompt": name}]) for name in ("train", "test")}
    )
    splits.save_to_disk(tmp_path / "set")
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set")
    assert read_prompt_texts(splits["test"]) == ["test"]
    for source in (splits, tmp_path / "set", archive):
        assert read_prompt_texts(source) == ["train"]
        assert read_prompt_texts(source, split="test") == ["test"]


def test_read_accepts_rows_as_pandas_gives_them():
    row = {"prompt": "q", "responses": np.array(["a", "b"]), "system": np.nan, "ids": np.ones(2)}
    assert list(read([row])) == [Query(("a", "b"), "q")]
    with pytest.raises(InputError, match="row 1 must be a dict, not str"):
        list(read(["prompt"]))


def test_read_with_locations_gives_a_group_the_location_of_its_first_row():
    rows = [{"prompt": "q", "response": text, "helpfulness": 1} for text in (None, "a", "b")]
    assert [location for location, _ in read_with_locations(rows)] == [2]


def test_directory_joins_shards_but_not_splits(tmp_path):
    for name in ("test-0", "test-1", "dev"):
        write_file(tmp_path / f"{name}.jsonl", [{"prompt": name}, {"prompt": None}])
    records, ledger = read_with_report(f"{tmp_path}:test")
    assert records == [Example("test-0"), Example("test-1")]
    assert ledger.skipped_rows == {"the prompt is missing": ["test-0.jsonl:2", "test-1.jsonl:2"]}
    with pytest.raises(InputError, match=r"choose one of the splits \['dev', 'test'\]"):
        list(read(tmp_path))


@pytest.mark.parametrize(
    "names", [("trainset", "testset"), ("myTrainData", "myTestData"), ("TRAINING", "TESTING")]
)
def test_directory_recognizes_split_names_inside_words(tmp_path, names):
    for name in names:
        write_file(tmp_path / f"{name}.jsonl", [{"prompt": name}])
    assert read_prompt_texts(tmp_path) + read_prompt_texts(f"{tmp_path}:test") == list(names)


@pytest.mark.parametrize(
    ("names", "suffix"),
    [
        (["test.jsonl", "custom.jsonl"], "custom"),
        (["train_prefs-00000-of-00001.jsonl", "train_sft-00000-of-00001.jsonl"], "train_sft"),
        (["dataset_dict.json", "first/data.jsonl", "holdout/data.jsonl"], "holdout"),
    ],
)
def test_directory_does_not_mix_splits_with_unusual_names(tmp_path, names, suffix):
    for name in names:
        write_file(tmp_path / name, [{"prompt": name}])
    with pytest.raises(InputError, match="choose one of the splits"):
        list(read(tmp_path))
    assert read_prompt_texts(f"{tmp_path}:{suffix}") == names[-1:]


def test_data_dir_selects_a_subdirectory(tmp_path):
    for name in ("helpful", "harmless"):
        write_file(tmp_path / name / "train.jsonl", [{"prompt": name}])
    assert read_prompt_texts(tmp_path, data_dir="harmless") == ["harmless"]
    with pytest.raises(InputError, match="no subdirectory 'other'"):
        read_prompt_texts(tmp_path, data_dir="other")


def test_split_column_selects_train_or_the_requested_split(tmp_path):
    path = write_file(tmp_path / "all.jsonl", create_split_rows("val", "Train", "test", "train"))
    records, ledger = read_with_report(path)
    assert records == [Example("q1"), Example("q3")]
    assert ledger.skipped_rows == {"its split is not 'train'": [1, 3]}
    assert ledger.ignored_columns == []
    assert read_prompt_texts(path, split="val") == read_prompt_texts(f"{tmp_path}:val") == ["q0"]
    assert read_prompt_texts(f"{path}:test", split="val") == ["q2"]
    assert len(read_prompt_texts(path, ignore_columns=("split",))) == 4


@pytest.mark.parametrize("splits", [("test", "test"), ("valid1", "valid2"), ("easy", "hard")])
def test_split_column_keeps_all_rows_if_it_names_at_most_one_split(splits):
    assert read_prompt_texts(create_split_rows(*splits)) == ["q0", "q1"]


@pytest.mark.parametrize("splits", [["val", "test"], ["test"] * 100 + ["train"]])
def test_split_column_requests_a_choice_instead_of_mixing_splits(splits):
    with pytest.raises(InputError, match=r"choose one of the splits .* --split"):
        read_prompt_texts(create_split_rows(*splits))
    assert read_prompt_texts(create_split_rows(*splits), split=splits[-1]) == [
        f"q{len(splits) - 1}"
    ]


def test_split_is_rejected_for_a_source_without_splits():
    with pytest.raises(InputError, match="no subset or split 'test'"):
        read_prompt_texts([{"prompt": "q"}], split="test")


def test_hub_name_selects_a_subset_a_split_and_a_data_dir(monkeypatch):
    def load_dataset(name, subset, data_dir):
        if name != "owner/set":
            raise ConnectionError("no such data set")
        if data_dir == "preference":
            return {"train": create_split_rows("train", "val")}
        return {split: [{"prompt": f"{subset} {split}"}] for split in ("test", "train")}

    hub = SimpleNamespace(load_dataset=load_dataset, get_dataset_config_names=lambda _: ["big"])
    monkeypatch.setitem(sys.modules, "datasets", hub)
    suffixes = "", ":test", ":big", ":big:test"
    prompts = [next(read(f"owner/set{suffix}")).prompt for suffix in suffixes]
    assert prompts == ["None train", "None test", "big train", "big test"]
    assert read_prompt_texts("owner/set", data_dir="preference") == ["q0"]
    assert read_prompt_texts("owner/set:val", data_dir="preference") == ["q1"]
    for source, message in [("owner/set:dev", "no subset or split"), ("owner/x", "no such data")]:
        with pytest.raises(InputError, match=message):
            next(read(source))


def test_missing_file_is_not_requested_from_the_hub():
    with pytest.raises(InputError, match="no such file or directory"):
        next(read("missing/labels.jsonl"))


def test_store_gives_its_answers_and_then_its_pending_queries(tmp_path):
    store, pending = Store.create(tmp_path / "text", {"kind": "text"}), Query(("x", "y"), "q")
    preference = Preference.pair(Query(("a", "b"), "p"), 0.75)
    store.ask([pending])
    store.add([preference])
    assert list(read(store.directory)) == [preference, pending]
    with pytest.raises(InputError, match="holds clips"):
        next(read(Store.create(tmp_path / "clips", {"kind": "clips"}).directory))
