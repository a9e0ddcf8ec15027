"""One table, saved in many ways, reads the same."""

import bz2
import gzip
import io
import json
from datetime import UTC, datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recallwatch.core.errors import Invalid
from recallwatch.importing import delimited, records
from tests.support.import_reading import read

CLEAN = """id,timestamp,score,label,city
007,2024-04-03 10:00:00,0.7,1,São Paulo
b,2024-04-13 23:30:05,0.125,0,Zürich
c,2024-05-01 00:00:00,0.9,,"Washington, D.C."
"""
TIMES = [datetime(2024, 4, 3, 10), datetime(2024, 4, 13, 23, 30, 5), datetime(2024, 5, 1)]
CITIES = ["São Paulo", "Zürich", "Washington, D.C."]
EXPECTED = {
    "score": [0.7, 0.125, 0.9],
    "label": [True, False, None],
    "id": ["007", "b", "c"],
    "timestamp": [time.replace(tzinfo=UTC) for time in TIMES],
    "segments": [{"city": city} for city in CITIES],
}
FRAME = pd.DataFrame(
    {"id": EXPECTED["id"], "timestamp": TIMES, "score": EXPECTED["score"], "label": [1, 0, None], "city": CITIES}
)


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


ROWS = [list(FRAME), *FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist()]
FORMS = {
    "clean": lambda: CLEAN,
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "bzip2": lambda: bz2.compress(CLEAN.encode()),
    "byte order mark": lambda: CLEAN.encode("utf-8-sig"),
    "utf-16": lambda: FRAME.to_csv(sep="\t", index=False).encode("utf-16"),
    "utf-16 without a mark": lambda: CLEAN.encode("utf-16-le"),
    "crlf": lambda: CLEAN.replace("\n", "\r\n"),
    "cr": lambda: CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": lambda: FRAME.to_csv(sep=";", decimal=",", index=False),
    "quoted decimal commas": lambda: FRAME.to_csv(decimal=",", index=False),
    "pipes": lambda: FRAME.to_csv(sep="|", index=False),
    "spaces": lambda: FRAME.to_csv(sep=" ", index=False, na_rep="NA"),
    "index column": lambda: FRAME.to_csv(),
    "title": lambda: 'Scores for "April\nDate,2024-05-02\n\n' + CLEAN,
    "separator line": lambda: "sep=;\n" + FRAME.to_csv(sep=";", index=False),
    "empty rows": lambda: CLEAN.replace("\nb", "\n\n  \n,,,,\nb") + ",,,,\n\n",
    "padding and case": lambda: CLEAN.replace("id,timestamp,score,label,city", "ID , Timestamp, SCORE ,Label, City"),
    "two files joined": lambda: CLEAN.replace("\nb", "\nid,timestamp,score,label,city\nb"),
    "separate accents": lambda: CLEAN.replace("ü", "u\u0308"),
    "code fence": lambda: f"```csv\n{CLEAN}```\n",
    "json lines": lambda: FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "json array": lambda: FRAME.to_json(orient="records", indent=2, date_format="iso"),
    "json by column and index": lambda: FRAME.to_json(date_format="iso"),
    "json by index": lambda: FRAME.to_json(orient="index", date_format="iso"),
    "json split": lambda: FRAME.to_json(orient="split", date_format="iso"),
    "json table": lambda: FRAME.to_json(orient="table", indent=1),
    "json columns with NaN": lambda: json.dumps(FRAME.to_dict("list"), default=str),
    "parquet": lambda: saved(FRAME.to_parquet),
    "parquet of float32": lambda: saved(FRAME.astype({"score": "float32", "city": "category"}).to_parquet),
    "parquet of float16": lambda: saved(FRAME.astype({"score": "float16"}).to_parquet),
    "gzipped parquet": lambda: gzip.compress(saved(FRAME.to_parquet)),
    "xlsx": lambda: workbook(data=ROWS),
    "xlsx with notes": lambda: workbook(notes=[["Read me"]], data=[["April"], [], *([None, *row] for row in ROWS)]),
}


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "data.txt"  # a name that gives nothing away
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_file(file, form):
    assert read(file(FORMS[form]()), segments=["city"]) == (EXPECTED, {})


def test_an_8_bit_encoding_is_asked_for_only_where_it_matters(file):
    path = file(CLEAN.encode("cp1252"))
    assert read(path)[0]["score"] == EXPECTED["score"]
    with pytest.raises(Invalid, match=r"line 2.*--encoding cp1252"):
        read(path, segments=["city"])
    assert read(path, segments=["city"], encoding="cp1252")[0] == EXPECTED
    with pytest.raises(Invalid, match="not in ascii"):
        read(path, encoding="ascii")


@pytest.mark.parametrize(("name", "encoding"), [("Probabilité", "cp1252"), ("Оценка", "cp1251"), ("確率", "shift_jis")])
def test_a_column_name_that_cannot_be_decoded_points_to_the_encoding(file, name, encoding):
    path = file(f"{name};label\n0,9;1\n0,2;0\n".encode(encoding))
    with pytest.raises(Invalid, match=r"not UTF-8.*--encoding"):
        read(path, score=name)
    assert read(path, score=name, encoding=encoding)[0]["score"] == [0.9, 0.2]


def test_a_replacement_character_that_the_file_spells_is_text(file):
    assert read(file("score,label,city\n0.9,1,S\ufffdo\n"), segments=["city"])[0]["segments"] == [{"city": "S\ufffdo"}]


def test_two_sheets_of_data_need_a_choice(file):
    path = file(workbook(train=ROWS[:2], Test=ROWS))
    with pytest.raises(Invalid, match=r"--sheet train.*--sheet Test"):
        read(path)
    assert read(path, sheet="test", segments=["city"])[0] == EXPECTED


def test_refused_rows_keep_their_lines_across_blocks_and_quoted_newlines(file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 40)
    lines, bad, good = ["A title", "score,label,note"], set(), 0
    for kind in np.random.default_rng(0).choice(6, 300, p=[0.75, 0.05, 0.05, 0.05, 0.05, 0.05]):
        bad |= {len(lines) + 1} if kind in (1, 2) else set()
        good += kind in (0, 4, 5)
        lines += [["0.5,1,a"], ["oops,1,a"], ["0.5,1"], [""], ['0.5,0,"a', "b", 'c"'], ["0.5,0,a,"]][kind]
    events, refused = read(file("\n".join(lines)))
    assert (set(refused), len(events["score"])) == (bad, good)


def test_a_json_array_is_streamed_and_refuses_by_line(file, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_CHARACTERS", 50)
    rows = [{"score": "bad" if at == 70 else at / 100, "label": at % 2} for at in range(100)]
    events, refused = read(file(json.dumps(rows, indent=1)))
    assert events["score"] == [at / 100 for at in range(100) if at != 70]
    assert list(refused) == [2 + 4 * 70]


def test_a_single_value_beside_json_columns_stands_for_every_row(file):
    events, refused = read(file(json.dumps({"score": [0.9, 0.1], "label": [1, 0], "version": "v7"})))
    assert (events["score"], events["version"], refused) == ([0.9, 0.1], ["v7", "v7"], {})


def test_json_lines_may_gain_keys_late_and_hold_broken_lines(file, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_ROWS", 2)
    text = '{"score": 0.1}\n{"score": 0.2}\n{"score": 0.\n[1]\n{"score": 1, "label": true, "segments": {"os": 7}}\n'
    events, refused = read(file(text))
    assert events == {
        "score": [0.1, 0.2, 1],
        "label": [None, None, True],
        "segments": [{"os": None}, {"os": None}, {"os": "7"}],
    }
    assert list(refused) == [3, 4]


def test_parquet_structs_and_maps_are_scores_and_segments(file):
    segments = pa.array([[("os", "ios")], []], pa.map_(pa.string(), pa.string()))
    table = pa.table(
        {"scores": [{"a": 0.7, "b": 0.3}, {"a": 0.1, "b": 0.9}], "label": ["a", "b"], "segments": segments}
    )
    events, _ = read(file(saved(lambda buffer: pq.write_table(table, buffer))))
    assert events == table.to_pydict() | {"segments": [{"os": "ios"}, {"os": None}]}


def test_a_spreadsheet_refuses_by_its_own_row_numbers(file):
    rows = [[], [], ["id", "score", "label"], [1, 0.5, 1], [2, "n/a", 0], [3, "0,25", 0], ["Total", 0.75, 1]]
    events, refused = read(file(workbook(data=rows)))
    assert events == {"score": [0.5, 0.25], "label": [True, False], "id": ["1", "3"]}
    assert list(refused) == [5, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        ("score,label\n", "no rows"),
        ("0.9,1\n0.2,0\n", "add a header"),
        ("score,label\n0,9,1\n0,2,0\n", "Line 2.*has 3.*quotes"),
        ('score,label,note\n0.9,1,"open\n0.2,0,x\n', "line 2.*not closed"),
        ('[{"score": 0.9, "label": 1},\n{"score": 0.1', "line 2.*not valid JSON"),
        ('[{"score": 0.9, "label": 1}', "cut short"),
        ('{"score": [0.9, 0.1], "label": [1]}', "differ in length"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        ("% iris\n\n@RELATION run\n@data\n0.9,1\n", "ARFF is not read"),
        ("<table><tr><td>score</td></tr></table>", "HTML is not read"),
        (saved(FRAME.to_pickle), "pickle is not read"),
        (b"PAR1 and no more", "Parquet"),
        (b"PK\x03\x04 and no more", "spreadsheet"),
        (bytes(range(256)) * 4, "not CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_read_says_why(file, content, message):
    with pytest.raises(Invalid, match=message):
        read(file(content))
