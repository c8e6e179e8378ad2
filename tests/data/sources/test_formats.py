"""File formats as people save them, and corrupt files."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from source_helpers import read_with_report, write_file

from rlhf_data import Example, InputError, Preference, Query
from rlhf_data.sources import Columns, Ledger, limits, read
from rlhf_data.sources.formats import json_rows

FLAGS = Columns(prompt_column="prompt", response_columns=("a", "b"), probability_column="p")
ROWS = [
    {"prompt": "Größe, è?", "a": "None", "b": 'two\n"lines"', "p": 0.75},
    {"prompt": "Who, then, now?", "a": "007", "b": "N/A", "p": 0.0},
]
RECORDS = [Preference.pair(Query((row["a"], row["b"]), row["prompt"]), row["p"]) for row in ROWS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CSV = 'prompt,a,b,p\n"Größe, è?",None,"two\n""lines""",0.75\n"Who, then, now?",007,N/A,0\n'
EXCEL = (
    'Labels, week 3;;;\n;;;\n Prompt ;A;B;P\nGröße, è?;None;"two\n""lines""";0,75\n;;;\n'
    "Who, then, now?;007;N/A;0\n"
).replace("\n", "\r\n")
FILES = {
    "clean.jsonl": LINES.encode(),
    "windows.jsonl": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "powershell.jsonl": LINES.encode("utf-16"),
    "lines.json": LINES.encode(),
    "array.JSON": json.dumps(ROWS, indent=2).encode(),
    "packed.jsonl.gz": gzip.compress(LINES.encode(), mtime=0),
    "clean.csv": CSV.encode(),
    "marked.csv": CSV.encode("utf-8-sig"),
    "packed.csv.gz": gzip.compress(CSV.encode(), mtime=0),
    "excel.csv": EXCEL.encode("cp1252"),
    "excel.tsv": EXCEL.replace(";", "\t").encode("utf-16"),
}


@pytest.mark.parametrize("name", FILES)
def test_read_gives_the_same_records_for_every_format(tmp_path, name):
    assert list(read(write_file(tmp_path / name, FILES[name]), FLAGS)) == RECORDS


def test_csv_reports_a_title_row_and_a_detected_encoding(tmp_path):
    ledger = Ledger()
    list(read(write_file(tmp_path / "a.csv", FILES["excel.csv"]), FLAGS, ledger))
    assert ledger.skipped_rows == {"it is above the header": [1]}
    assert "--encoding" in ledger.summary()


def test_csv_with_one_column_and_a_declared_encoding(tmp_path):
    path = write_file(tmp_path / "a.csv", 'prompt\nЖизнь, мир\n"a, b"\n'.encode("cp1251"))
    assert list(read(path, Columns(encoding="cp1251"))) == [Example("Жизнь, мир"), Example("a, b")]


def test_parquet_gives_the_same_records(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    assert list(read(tmp_path / "a.parquet", FLAGS)) == RECORDS


def test_workbook_uses_the_only_matching_sheet_or_the_named_one(tmp_path):
    workbook, path = Workbook(), tmp_path / "a.xlsx"
    workbook.active.append(["Read this first"])
    sheet = workbook.create_sheet("Week 1")
    for cells in [["Title"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS)]:
        sheet.append(cells)
    workbook.save(path)
    assert list(read(path, FLAGS)) == RECORDS
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    assert list(read(f"{path}:Week 1", FLAGS)) == RECORDS
    with pytest.raises(InputError, match="choose one of the sheets"):
        list(read(path, FLAGS))


JSON = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)


@given(st.lists(st.fixed_dictionaries({"a": JSON}), max_size=4), st.integers(1, 30))
def test_iter_json_rows_is_independent_of_chunk_size(rows, chunk_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "CHUNK_CHARACTERS", chunk_size)
        for text in (json.dumps(rows, indent=1), "\n".join(map(json.dumps, rows))):
            assert list(json_rows.iter_json_rows(io.StringIO(text))) == list(enumerate(rows, 1))


BAD_FILES = {
    "empty.csv": ("", "no rows"),
    "cut.jsonl": (LINES[:-9], "line 2: the record is not valid JSON"),
    "cut.json": (json.dumps(ROWS)[:-1], "expecting ',' or ']'"),
    "cut.jsonl.gz": (FILES["packed.jsonl.gz"][:-9], "not a readable gzip"),
    "strings.json": ('["a"]', "expecting a JSON object"),
    "twice.jsonl": ('{"a": 1, "a": 2}', "key is repeated"),
    "latin.jsonl": (LINES.encode("cp1252"), "--encoding"),
    "deep.jsonl": ('{"a":' + "[" * 100 + "]" * 100 + "}", "100 levels"),
    "deeper.jsonl": ('{"a":' + "[" * 100_000, "100 levels"),
    "long.jsonl": ('{"a":"' + "x" * 600_000, "limit of .* characters"),
    "long.csv": (CSV + "x" * 600_000, "limit of .* characters"),
    "open.csv": (CSV + 'q,"x,y,1\nq,x,y,1\n', "row 4: a quotation mark"),
    "comma.csv": (CSV + "q, too,x,y,1\n", "row 4 has more cells"),
    "twice.csv": ("prompt,a,a,b,p\nq,x,y,z,1\n", "same name"),
    "zeros.csv": ("\0" + CSV, "not a table of text"),
    "ragged.tsv": ('prompt\ta\tb\tp\nq\t"x\ty\t1\nq\t12"\ty\t1\nq\n', "row 2: a quotation mark"),
    "fake.xlsx": (CSV, "not a readable xlsx"),
    "fake.parquet": (CSV, "not a readable parquet"),
    "a.pkl": ("", "must end in one of"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_read_names_an_invalid_file_and_the_cause(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_RECORD_CHARACTERS", 200_000)
    content, message = BAD_FILES[name]
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        list(read(write_file(tmp_path / name, content), FLAGS))


@pytest.mark.slow
@given(
    st.floats(0, 1),
    st.integers(0, 5),
    st.binary(max_size=3) | st.sampled_from([b'"', b"[", b";", b"\n"]),
)
def test_read_gives_records_or_input_error_for_corrupt_bytes(
    tmp_path_factory, position, deleted_count, inserted
):
    for name, content in FILES.items():
        offset, ledger = int(position * len(content)), Ledger()
        path = write_file(
            tmp_path_factory.getbasetemp() / name,
            content[:offset] + inserted + content[offset + deleted_count :],
        )
        try:
            records = list(read(path, FLAGS, ledger))
        except InputError as error:
            assert name in str(error) and str(error).isprintable()
        else:
            assert len(records) == ledger.used_row_count


def test_ledger_names_unread_sheets_and_files(tmp_path):
    workbook = Workbook()
    for line in ROWS[0], *(row.values() for row in ROWS):
        workbook.active.append(list(line))
    workbook.create_sheet("Week 2").append(["promt", "a", "b", "p"])
    workbook.save(tmp_path / "labels.xlsx")
    (tmp_path / "older.xls").touch()
    assert list(read(tmp_path, FLAGS, ledger := Ledger())) == RECORDS
    assert "Week 2" in ledger.summary() and "older.xls" in ledger.summary()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"prompt,a,b,p\nWell?,\"[{'role': 'assistant', 'content': 'a'}]\",b,1\n", "messages"),
        (b"PK\x03\x04\x14\x00\x81\x8d", "xlsx"),
    ],
)
def test_csv_rejects_messages_and_binary_content(tmp_path, content, cause):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=f": .*{cause}"):
        list(read(tmp_path / "labels.csv", FLAGS))


@pytest.mark.parametrize(
    ("encoding", "prompt"),
    [
        ("cp1251", "Назови фрукт и овощ"),
        ("cp1250", "Podaj nazwę owocu: gruszka jest słodka i żółta"),
        ("cp1252", "¿Dónde está el baño?"),
        ("cp932", "果物の名前を教えてください"),
    ],
)
def test_csv_encoding_is_detected(tmp_path, encoding, prompt):
    path = write_file(tmp_path / "a.csv", f"id,prompt\n1,{prompt}\n".encode(encoding))
    assert list(read(path)) == [Example(prompt)]


@pytest.mark.parametrize(
    "texts", [['"Hamlet" is a play.', "a"], ['"To be', "a", 'It is 12"', '"b"']]
)
def test_tsv_without_quoting_has_one_row_for_each_line(tmp_path, texts):
    lines = ["prompt\tchosen\trejected", *(f"q\t{text}\tno" for text in texts)]
    records = read(write_file(tmp_path / "a.tsv", "\n".join(lines)))
    assert [record.query.items[0] for record in records] == texts


def test_csv_reports_a_column_without_a_header(tmp_path):
    _, ledger = read_with_report(write_file(tmp_path / "a.csv", ",prompt\n0,Why?\n"))
    assert ledger.ignored_columns == ["unnamed_1"]


def create_workbook(*rows):
    workbook = Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def test_spreadsheet_errors_are_set_aside(tmp_path):
    rows = ["prompt", "chosen", "rejected"], ["q", "#NAME?", "a"], ["q", "a", "#N/A"], list("qab")
    create_workbook(*rows).save(tmp_path / "a.xlsx")
    write_file(tmp_path / "a.csv", "\n".join(map(",".join, rows)))
    for name in ("a.xlsx", "a.csv"):
        skipped_rows = read_with_report(tmp_path / name)[1].skipped_rows
        assert skipped_rows == {"a response is a spreadsheet error such as #NAME?": [2, 3]}


def test_workbook_uses_a_formatted_number_as_a_number_but_not_as_text(tmp_path):
    workbook = create_workbook(list(ROWS[0]), ["q", 0.5, "b", 1], ["q", True, 12, 0.125])
    workbook.active["B2"].number_format = workbook.active["D3"].number_format = "0%"
    workbook.save(tmp_path / "a.xlsx")
    records = list(read(tmp_path / "a.xlsx", FLAGS, ledger := Ledger()))
    assert records == [Preference.pair(Query(("TRUE", "12"), "q"), 0.125)]
    assert "a response is a formatted number" in ledger.summary()


def test_workbook_repeats_a_merged_cell_in_its_rows(tmp_path):
    rows = ["q1", "a", "b", 1], [None, "c", "d", 0], [], [None, "e", "f", 1]
    workbook = create_workbook(list(ROWS[0]), *rows)
    workbook.active.merge_cells("A2:A4")
    workbook.save(tmp_path / "a.xlsx")
    records = list(read(tmp_path / "a.xlsx", FLAGS, ledger := Ledger()))
    assert [record.query for record in records] == [
        Query(("a", "b"), "q1"),
        Query(("c", "d"), "q1"),
    ]
    assert ledger.skipped_rows == {"the prompt is missing": [5]}
