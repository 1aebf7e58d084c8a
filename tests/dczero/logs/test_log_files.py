"""A log as people save it gives the clean file's events, or a message that names the column and row."""

import dataclasses
import gzip
import io
import json
import uuid
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dczero.cli.main import main
from dczero.logs.columns import LogColumns
from dczero.logs.reading import read_log
from dczero.runs.tables import check_target, write_table
from envs import InputError
from envs.tables import records, text

COLUMNS = LogColumns("user", "item", "answer", time="time", group="topic")
CLEAN = pd.DataFrame(
    {
        "user": [9, 9, 9, 10, 10, 10],
        "time": pd.to_datetime("2024-03-11 09:00") + pd.to_timedelta([0, 1, 2881, 5, 7, 10], "min"),
        "item": ["a1", "b1", "a2", "a1", "a1", "b1"],
        "topic": ["a", "b", "a", "a", "a", "b"],
        "answer": ["wrong", "shown", "right", "right", "wrong", "right"],
    }
)
CSV = CLEAN.to_csv(index=False)


def read(source, tmp_path=None, columns=COLUMNS, said=None, **options):
    if isinstance(source, str | bytes):
        path = tmp_path / ("log.csv" if isinstance(source, str) else "log.gz")
        path.write_bytes(source.encode() if isinstance(source, str) else source)
        source = path
    return read_log(
        source, columns, [].append if said is None else said.append, **{"given": ["shown"]} | options
    )


def timed(spell):
    return CLEAN.assign(time=CLEAN.time.map(spell) if callable(spell) else CLEAN.time.dt.strftime(spell))


def assert_clean(log):
    assert list(log.users) == ["9", "10"] and log.user.tolist() == [0, 0, 0, 1, 1, 1]
    assert log.vocabulary[:5] == (("a1", "a2", "b1"), ("a", "b"), (0, 0, 1), ("right", "wrong"), ("shown",))
    action, group, response, gap, first, *_ = log.events
    assert (action.tolist(), group.tolist()) == ([0, 2, 1, 0, 0, 2], [0, 1, 0, 0, 0, 1])
    assert (response.tolist(), first.tolist()) == ([1, 2, 0, 0, 1, 0], [True, False, False] * 2)
    # The median gap is 2.5 minutes.
    np.testing.assert_allclose(gap, [1, 0.4, 1152, 1, 0.8, 1.2], rtol=1e-5)


def workbook(**sheets):
    with pd.ExcelWriter(content := io.BytesIO()) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2)
    return gzip.compress(content.getvalue())


FORMS = {
    "workbook": workbook(notes=pd.DataFrame({"about": ["the user"]}), rows=CLEAN),
    "padded title": "Export of user and item,,,,\n,,,,\n" + CSV,
    "no-break spaces": CSV.replace("\n9,", "\n9\xa0,", 1).replace("a1", "\u200ba1", 1),
    "copies": pd.concat([CLEAN, CLEAN[1:4]]).to_csv(index=False),
    "digits": timed("%Y%m%d%H%M").to_csv(index=False),
    "mixed units": timed(lambda time: int(time.timestamp()) * 1000 ** (time.minute % 2)),
    "offsets": timed(
        lambda time: f"{time + pd.Timedelta(hours=time.minute - 5):%d %b %Y %H:%M} GMT{time.minute - 5:+}"
    ),
    "lower case": timed(lambda time: f"{time + pd.Timedelta(hours=3, minutes=54):%m/%d/%Y %I:%M %p}".lower()),
    "clean": CSV,
    "frame": CLEAN,
    "categories": CLEAN.astype({"item": "category", "user": float}),
    "semicolons": CLEAN.to_csv(index=False, sep=";"),
    "tabs and row numbers": CLEAN.to_csv(sep="\t"),
    "excel": "\ufeffsep=,\r\n" + CSV.replace("\n", "\r\n") + ",,,,\r\n",
    "title": "Answers by user and time for each item and topic\n\n" + CSV,
    "capitals": CSV.replace("user,time", "USER, Time").replace("right", "Right", 1).replace(",a,", ",A,", 1),
    "empty rows": CSV.replace("\n", "\n\n"),
    "joined files": CLEAN[:2].to_csv(index=False) + CLEAN[2:].to_csv(index=False),
    "unsorted": CLEAN.iloc[[4, 2, 0, 5, 3, 1]].to_csv(index=False),
    "a missing group": CSV.replace("a1,a,", "a1,,", 1),
    "gzip": gzip.compress(CSV.encode()),
    "parquet": gzip.compress(CLEAN.to_parquet()),
    "json lines": CLEAN.to_json(orient="records", lines=True, date_format="iso"),
    "unix seconds": timed(lambda time: time.timestamp()).to_csv(index=False),
    "decimal commas": timed(lambda time: time.timestamp() / 3600).to_csv(index=False, sep=";", decimal=","),
    "time zones": timed(
        lambda time: time.tz_localize("UTC").tz_convert(f"Etc/GMT+{time.minute}").isoformat()
    ),
    **{
        spelling: timed(spelling).to_csv(index=False)
        for spelling in (
            "%d.%m.%Y %H:%M",
            "%d/%m/%Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%d %b %Y %H:%M",
            "%B %d, %Y %H:%M",
        )
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_log(form, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_ROWS", 4)
    monkeypatch.setattr(text, "CHUNK_CELLS", 20)
    assert_clean(read(FORMS[form], tmp_path))


REFUSALS = {
    r"line 3, column 'answer': '' names no response": CSV.replace("shown", ""),
    r"line 3, column 'answer': 'NA' names no response.* --blank VALUE": CSV.replace("shown", "NA"),
    r"line 8, column 'user': 'Total' names no user": CSV + "Total,,,,\n",
    r"row 2, column 'item': '' names no action": CLEAN.assign(item=CLEAN.item.where(CLEAN.index != 2)),
    r"line 4, column 'time': 'soon' is not a time": CSV.replace("2024-03-13 09:01:00", "soon"),
    r"line 4, column 'time': '17' is not a time": CSV.replace("2024-03-13 09:01:00", "17"),
    r"line 4, column 'time': .* two orders.* --time-format, as in '%d/%m/%Y'": timed("%d/%m/%Y %H:%M")
    .to_csv(index=False)
    .replace("13/", "12/"),
    r"line 2, column 'user': 'NULL' names no user": CSV.replace("\n9,", "\nNULL,", 1).replace(
        "\n10,", "\nann,"
    ),
    r"line 4 is a second header": CLEAN[:2].to_csv(index=False) + CLEAN[2:].iloc[:, ::-1].to_csv(index=False),
    r"sheets 'one' and 'two'": workbook(one=CLEAN, two=CLEAN),
    r"has another time zone": CSV.replace(":00,a1", ":00 CET,a1").replace(":00,b1", ":00 EST,b1"),
    r"line 5, column 'user': .* rounded by a spreadsheet": CSV.replace("\n10,", "\n1.23457E+15,"),
    r"no column 'answer' for the response; it has 'user, time": CSV.replace("answer", "reply"),
    r"2 columns called 'item'": CSV.replace("\n", ",Item\n").replace("item", "ITEM"),
    r"line 2 has a stray quote": CSV.replace(",wrong", ',"wrong', 1).replace(",right", ',right"', 1),
    r"needs two responses": CSV.replace("wrong", "right"),
    r"no response to be given called 'shown'": CSV.replace("shown", "wrong"),
    r"has no rows": CSV.splitlines()[0],
    r"cannot be read": gzip.compress(CSV.encode())[:-20],
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_is_unclear_is_refused_by_column_and_row(message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(REFUSALS[message], tmp_path)


def one_user(times, **flags):
    frame = pd.DataFrame({"u": 1, "t": times, "a": range(len(times)), "r": np.arange(len(times)) % 2})
    return read(frame, None, LogColumns("u", "a", "r", time="t", **flags), given=[])


@pytest.mark.parametrize(
    ("times", "spelling", "gaps"),
    [
        (["11:50 am", "12:30 pm", "1:05 pm"], None, [40, 35]),
        (["20230227", "20230228", "20230302"], None, [1, 2]),
        (["23-12-30", "23-12-31", "24-01-02"], None, [1, 2]),
        (["0,250", "0,500", "2"], None, [0.25, 1.5]),
        (["950", "1,200", "2,000"], None, [250, 800]),
        (["950", "1.200", "2.000"], "1.234,5", [250, 800]),
        (["Feb 27", "Feb 28", "Mar 01"], None, [1, 2]),
        (["01/02/2024", "02/02/2024", "04/02/2024"], "%d/%m/%Y", [1, 2]),
        (["2023_23h59.50", "2023_23h59.57", "2023_23h59.59"], "%Y_%Hh%M.%S", [7, 2]),
        ([str(2**62 + each) for each in (0, 1, 4)], None, [1, 3]),
    ],
)
def test_times_have_their_true_gaps(times, spelling, gaps):
    events = one_user(times, time_format=spelling).events
    assert events.action.tolist() == [0, 1, 2]
    np.testing.assert_allclose(events.gap[1:], gaps / np.median(gaps), rtol=1e-5)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["Dec 30", "Dec 31", "Jan 01"], "has no year"),
        (["23:40", "23:55", "00:10"], "may cross midnight"),
        (["950", "1.200", "2.000"], "thousands or decimals.* --time-format"),
        (["2023_23h59.50", "2023_23h59.57"], "not a time.* --time-format"),
    ],
)
def test_times_with_two_meanings_are_refused(times, message):
    with pytest.raises(InputError, match=message):
        one_user(times)


def test_rows_of_one_moment_read_alike_in_any_order_and_are_counted():
    frame = pd.DataFrame({"u": 1, "t": [5, 5, 5, 4, 5, 5], "a": [*"abcdaa"], "r": [1, 0, 1, 0, 1, 1]})
    one, other = (
        read(rows, None, LogColumns("u", "a", "r", time="t"), given=[]) for rows in (frame, frame[::-1])
    )
    np.testing.assert_equal(one.events, other.events)
    assert one.events.action[0] == 3 and one.events.gap.tolist() == [1, 1, 0, 0]
    assert [one.reading[key] for key in ("rows", "copies", "simultaneous", "reordered")] == [6, 2, 3, 1]


def test_events_that_share_a_day_are_no_copies():
    frame = pd.DataFrame(
        {"u": np.arange(200) // 4, "t": 1, "a": 0, "r": np.random.default_rng(0).integers(2, size=200)}
    )
    log = read(frame, None, LogColumns("u", "a", "r", time="t"), given=[])
    assert len(log) == 200 and log.reading["episodes_without_order"] == 50


@pytest.mark.parametrize(
    ("sessions", "times", "latest"),
    [
        ([1, 1, 2, 2], [500, 900, 30, 70], 3),
        (["k3f", "k3f", "a9z", "a9z"], [10, 90, 30, 70], 3),
        ([1, 1, 2, 2], [f"2024-03-{day}" for day in (20, 21, 14, 15)], 1),
    ],
)
def test_the_latest_episode_is_found_where_the_clock_restarts(sessions, times, latest):
    frame = pd.DataFrame({"u": 1, "e": sessions, "t": times, "a": range(4), "r": [0, 1] * 2})
    log = read(frame, None, LogColumns("u", "a", "r", episode="e", time="t"), given=[])
    assert log.events.action[-1] == latest and log.doubt is None


def test_values_that_look_like_something_else_stay_what_they_are(tmp_path):
    columns = LogColumns("u", "a", "click")
    rows = 'u,a,click\n1,none,click\n1,a,1\n1,1.1,"1,000"\n1,a," "\n1,a,null\n'
    log = read(rows, tmp_path, dataclasses.replace(columns, blank="Timeout"), given=[])
    assert len(log) == 5 and log.vocabulary.responses == ("1", "1,000", "click", "space", "timeout")
    later = read("u,a,click\n1,1.10,1\n1,None,1\n", tmp_path, columns, vocabulary=log.vocabulary)
    assert log.vocabulary.actions == ("a", "1.1", "none") and later.events.action.tolist() == [3, 2]


def test_several_files_a_folder_and_a_zip_are_one_log(tmp_path):
    (folder := tmp_path / "people").mkdir()
    CLEAN[:3].to_csv(folder / "ratings_9.csv", index=False)
    CLEAN[3:].iloc[:, ::-1].to_excel(folder / "p10.xlsx", index=False)
    (folder / "README.txt").write_text("Two people")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    for source in folder, tmp_path / "all.zip", [folder / "p10.xlsx", folder / "ratings_9.csv"]:
        assert_clean(read(source))
    (folder / "p11.csv").write_text("user,item\n11,a1\n")
    with pytest.raises(InputError, match=r"p11\.csv: has no column 'answer'"):
        read(folder)


def test_parquets_uuids_are_ids(tmp_path):
    ids = [uuid.UUID(int=number) for number in (7, 8)]
    users = pa.array([each.bytes for each in ids], pa.uuid())
    pq.write_table(pa.table({"u": users, "a": [1, 1], "r": [0, 1]}), path := tmp_path / "log.parquet")
    assert list(read(path, None, LogColumns("u", "a", "r"), given=[]).users) == list(map(str, ids))


def test_responses_that_are_numbers_or_truth_values(tmp_path):
    columns = LogColumns("u", "a", "r")
    stars = read("u;a;r\n1;x;10\n1;x;4,0\n1;x;-1\n1;x;4\n1;x;0,5\n", tmp_path, columns, given=[])
    assert stars.vocabulary.responses == ("-1", "0.5", "4", "10")
    lines = "".join(json.dumps({"u": 1, "a": 1, "r": each}) + "\n" for each in (True, False))
    assert read(lines, tmp_path, columns, given=[]).events.response.tolist() == [1, 0]


def test_a_second_log_keeps_the_firsts_numbers_and_adds_its_own():
    other = CLEAN.assign(item=["b1", "a9", "a9", "c1", "A2", "b1"], topic=list("baacab"))
    events = read(other, vocabulary=read(CLEAN).vocabulary).events
    assert (events.action.tolist(), events.group.tolist()) == ([2, 3, 3, 4, 1, 2], [1, 0, 0, 2, 0, 1])


def test_the_limits():
    columns, count = LogColumns("u", "a", "r"), np.arange(50_001)
    for action, response, message in (
        (0, count % 101, "limit of 100 responses"),
        (count, count % 2, "limit of 50,000 actions"),
        (count % 6000, count % 100, "limit on their product"),
    ):
        with pytest.raises(InputError, match=message):
            read(pd.DataFrame({"u": 0, "a": action, "r": response}), None, columns, given=[])


def test_a_sample_keeps_whole_users():
    user = np.repeat(np.arange(100), np.arange(100) % 7 + 2)
    frame = pd.DataFrame({"u": user, "a": 0, "r": np.arange(len(user)) % 2})
    sample = read(frame, None, LogColumns("u", "a", "r"), given=[]).at_most(200)
    assert 190 < len(sample) <= 200 and sample.lengths.tolist() == (np.unique(sample.user) % 7 + 2).tolist()


def test_the_command_refuses_before_it_writes(tmp_path, capsys):
    (log := tmp_path / "log.csv").write_text(CSV)
    flags = ["--user", "user", "--action", "item", "--response", "answer", "--out"]
    assert main(["fit", str(log), *flags, str(tmp_path / "fit")]) == 2
    assert "at least 5 users" in capsys.readouterr().err and not (tmp_path / "fit").exists()
    assert main(["fit", str(log), *flags, str(tmp_path)]) == 2
    assert "something other than `dczero fit` output" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["next.csv", "next.tsv.gz", "next.jsonl", "next.parquet"])
def test_a_table_replaces_only_itself_unless_forced_and_keeps_its_mode(name, tmp_path):
    path, table = (
        tmp_path / name,
        pd.DataFrame({"user": ["=1+1", "-5"], "action": ["@a", "b"], "response": [0, 1]}),
    )
    for _ in range(2):
        check_target(path, list(table), force=False)
        write_table(table, path, force=False)
    if name == "next.csv":
        assert path.read_text().splitlines()[1:] == ["'=1+1,'@a,0", "-5,b,1"]
    path.chmod(0o600)
    before = path.read_bytes()
    with pytest.raises(InputError, match="--force"):
        check_target(path, ["user", "step"], force=False)
    with pytest.raises(InputError, match="--force"):
        write_table(table[:1], path, force=False)
    assert path.read_bytes() == before
    write_table(table[:1], path, force=True)
    assert path.read_bytes() != before and path.stat().st_mode & 0o777 == 0o600
