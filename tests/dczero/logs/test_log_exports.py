"""Exports of warehouses read as the table that was exported, and large ones a part of the users at a time."""

import decimal
import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from dczero.logs import parts
from dczero.logs.columns import LogColumns
from dczero.logs.reading import read_log, read_log_parts
from envs import InputError
from envs.tables import records

COLUMNS = LogColumns("user", "item", "click", time="step")
_random = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "user": np.repeat(np.arange(60), 5),
        "step": np.tile(np.arange(5), 60),
        "item": _random.choice(["tea pot", "a/b", "cup"], 300),
        "click": _random.integers(2, size=300),
    }
)
ROWS = sorted(TABLE.astype(str).itertuples(index=False, name=None))


def rows_of(log):
    known = log.vocabulary
    cells = zip(log.user, log.time, log.events.action, log.events.response, strict=True)
    return sorted((log.users[u], f"{t:.0f}", known.actions[a], known.responses[r]) for u, t, a, r in cells)


def read(source, columns=COLUMNS, said=None, **options):
    return read_log(source, columns, [].append if said is None else said.append, **options)


@pytest.mark.parametrize("form", ["parquet", "csv"])
@pytest.mark.parametrize("keys", [["item"], ["step", "user"]])
def test_columns_in_the_names_of_folders(tmp_path, form, keys):
    table = TABLE[TABLE.user < 3]
    ds.write_dataset(
        pa.table(table), tmp_path / "log", format=form, partitioning=keys, partitioning_flavor="hive"
    )
    packed = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "log")
    for source in tmp_path / "log", packed, sorted((tmp_path / "log").rglob("part*")):
        assert rows_of(read(source)) == [row for row in ROWS if int(row[0]) < 3]


def test_a_files_own_column_goes_before_its_folders(tmp_path):
    (folder := tmp_path / "user=me").mkdir()
    TABLE.to_csv(folder / "log.csv", index=False)
    assert rows_of(read(folder)) == ROWS


def test_every_part_is_read_and_what_is_left_out_is_said(tmp_path):
    (folder := tmp_path / "log" / "_temporary").mkdir(parents=True)
    TABLE[:100].assign(step=9).to_csv(folder / "part-0.csv", index=False)
    TABLE[:100].to_csv(folder.parent / "part-0.csv", index=False)
    TABLE[100:200].to_parquet(folder.parent / "000001_0")
    (tmp_path / "elsewhere").mkdir()
    TABLE[200:].to_csv(tmp_path / "elsewhere" / "log.csv.1", index=False)
    (folder.parent / "linked").symlink_to(tmp_path / "elsewhere")
    TABLE[:0].to_parquet(folder.parent / "part-2.parquet")
    for name, content in {
        "_SUCCESS": b"",
        "a.csv": b"",
        "b.csv.gz": gzip.compress(b""),
        ".a.crc": b"1",
    }.items():
        (folder.parent / name).write_bytes(content)
    assert rows_of(read(folder.parent, said=(said := []))) == ROWS
    assert len(said) == 1 and "_temporary/part-0.csv" in said[0]
    (folder.parent / "part-3.orc").write_bytes(b"ORC\0\1")
    with pytest.raises(InputError, match=r"part-3\.orc"):
        read(folder.parent)
    folder.rename(folder.parent / "_delta_log")
    with pytest.raises(InputError, match="Delta"):
        read(folder.parent)


def test_nested_fields_have_dotted_names(tmp_path):
    events = [
        {
            "click": row.click,
            "about": {"item": row.item, "who": {"id": row.user}, "step": row.step, "tags": [1]},
        }
        for row in TABLE.itertuples()
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, events)))
    pq.write_table(pa.Table.from_pylist(events), tmp_path / "log.parquet")
    for path in tmp_path.iterdir():
        assert (
            rows_of(read(path, LogColumns("about.who.id", "about.item", "click", time="about.step"))) == ROWS
        )
        with pytest.raises(InputError, match="lists"):
            read(path, LogColumns("about.who.id", "about.tags", "click"))


@pytest.mark.parametrize(
    "note",
    [r'"{\"a\":\"b\",\"c\":1}"', r'"\""', r'"a\",\"b"', r'"ends in \\"', r'"C:\logs\"', '"a ""b"",\nc"'],
)
def test_quotes_with_either_escape(tmp_path, note):
    lines = [f"{user},{step},{note},{item},{click}\n" for user, step, item, click in ROWS]
    (path := tmp_path / "log.csv").write_text("user,step,note,item,click\n" + "".join(lines))
    assert rows_of(read(path)) == ROWS


@pytest.mark.parametrize("second", ['1\t1\t"\tcup\t0', '1\t1\tx\tcup\t0"', '\n1\t1\t12"\tcup\t0'])
def test_bare_quotes_merge_no_rows(tmp_path, second):
    (path := tmp_path / "log.tsv").write_text(f'user\tstep\tnote\titem\tclick\n1\t0\t"\tcup\t1\n{second}\n')
    with pytest.raises(InputError, match="line 2 has a stray quote"):
        read(path)


@pytest.mark.parametrize("separator", ", \t")
def test_numpys_savetxt(tmp_path, separator):
    table = TABLE.assign(item=TABLE.step % 2)
    np.savetxt(path := tmp_path / "log.txt", table, delimiter=separator, header=separator.join(table))
    assert rows_of(read(path)) == rows_of(read(table))


def test_decimals_binary_ids_and_dictionaries(tmp_path):
    ids = [bytes([255] * 11 + [number]) for number in (1, 2, 3)]
    clicks = pa.array([decimal.Decimal(each) for each in ("0", "10", "0.5")], pa.decimal128(38, 18))
    for kind in pa.binary(12), pa.binary():
        items = pa.array([b"cup", b"pot", b"cup"]).dictionary_encode()
        table = pa.table({"user": pa.array(ids, kind), "item": items, "click": clicks})
        pq.write_table(table, path := tmp_path / "log.parquet")
        for source in path, table.to_pandas():
            log = read(source, LogColumns("user", "item", "click"))
            assert list(log.users) == [each.hex() for each in ids]
            assert (log.vocabulary.actions, log.vocabulary.responses) == (("cup", "pot"), ("0", "0.5", "10"))


def test_nulls_of_parquet_are_blank(tmp_path):
    for clicks in pa.array(["yes", None]).dictionary_encode(), pa.array([None, None]):
        pq.write_table(pa.table({"item": [1, 2], "click": clicks}), path := tmp_path / "log.parquet")
        with pytest.raises(InputError, match="names no response"):
            read(path, LogColumns(None, "item", "click"))


def test_a_wide_spelling_is_the_same_action_and_a_full_stop_is_pointed_out():
    log = read(TABLE.assign(item=TABLE.item.mask(TABLE.index == 7, "ｃｕｐ")), said=(said := []))
    assert log.vocabulary.actions == ("a/b", "cup", "tea pot") and not said
    read(TABLE.assign(item=TABLE.item.mask(TABLE.index == 70, "cup.")), said=said)
    read(TABLE.assign(item="cup."), said=said, vocabulary=log.vocabulary)
    assert len(said) == 2 and all("'cup.'" in each for each in said)


def test_every_category_keeps_its_own_hash_in_any_log():
    table = TABLE.assign(shop="s" + TABLE.user.astype(str), age=TABLE.user)
    columns = LogColumns("user", "item", "click", time="step", features=("age", "shop"))
    log = read(table[::-1], columns)
    assert log.categories.shape == (300, 1) and len(np.unique(log.categories)) == 60
    later = read(table[200:].assign(shop=table.shop.str.upper()), columns, vocabulary=log.vocabulary)
    np.testing.assert_array_equal(later.categories, log.rows(log.user >= 40).categories)


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Every user has rows in each file, and the files spell the ids differently."""
    monkeypatch.setattr(parts, "PART_ROWS", 80)
    monkeypatch.setattr(parts, "MAX_ROWS", 200)
    monkeypatch.setattr(records, "CHUNK_ROWS", 50)
    TABLE[TABLE.step < 3].to_parquet(tmp_path / "early.parquet")
    TABLE[TABLE.step >= 3].astype({"user": float})[::-1].to_csv(tmp_path / "late.csv", index=False)
    return tmp_path


def test_a_log_past_the_limit_gives_a_sample_of_whole_users(large):
    log = read(large, said=(said := []))
    assert 5 < len(log.users) < 30 and rows_of(log) == [row for row in ROWS if row[0] in log.users]
    assert "300 rows" in said[0] and "sample" in said[0] and log.reading["sampled_from"] == 300
    with pytest.raises(InputError, match="a few of them have over"):
        read(TABLE.assign(user=1))


def test_parts_hold_every_row_once_and_each_user_whole(large):
    known, said = read(TABLE[:100]).vocabulary, []
    logs = list(read_log_parts(large, COLUMNS, said.append, known))
    assert len(logs) == 4 and sum(len(log.users) for log in logs) == 60
    assert sorted(row for log in logs for row in rows_of(log)) == ROWS
    assert len(said) == 1 and said[0].endswith(": 60")
    unnamed = read_log_parts(large, LogColumns(None, "item", "click"), said.append, known)
    assert sorted(int(user) for log in unnamed for user in log.users) == list(range(1, 301))
    (large / "more.csv").write_text("user,step,item,click\n1,7,cup,1\n2,7,,1\n")
    with pytest.raises(InputError, match=r"more\.csv: line 3"):
        list(read_log_parts(large, COLUMNS, said.append, known))
