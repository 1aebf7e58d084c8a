"""Whatever the format and however its columns are named, a file gives the same ratings or names its fault."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envs.errors import InputError
from envs.ratings import reading
from envs.ratings.columns import parse_columns
from envs.ratings.reading import find_ratings
from envs.tables import records, text

ROWS = [(1, 10, 4.0), (1, 9, 0.5), (2, 10, 3.5), (2, 1000, 0.0), (11, 9, 5.0), (11, 1, 2.5)]
# Users 1, 2, 11 by movies 1, 9, 10, 1000.
MATRIX = [[0, 0.5, 4, 0], [0, 0, 3.5, 0], [2.5, 5, 0, 0]]
CLICKS = [[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 0, 0]]
FRAME = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
ODD_NAMES = FRAME.set_axis(["who", "what", "liked"], axis=1)


def lines(template):
    return "".join(template.format(u=u, m=m, r=r) + "\n" for u, m, r in ROWS)


def json_lines(frame):
    return frame.to_json(orient="records", lines=True)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(records, "CHUNK_ROWS", 4)
    monkeypatch.setattr(text, "CHUNK_CELLS", 12)


def read(folder, content, columns=None, name="ratings"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    notes = []
    wanted = parse_columns(columns)
    return reading.read_ratings(find_ratings(folder / name), notes.append, wanted), "\n".join(notes)


SAME = {
    "rating fifth": (lines("{u},{m},3,0,{r}"), "user,item,-,-,rating"),
    "item first": (lines("{m},{u},{r}"), "item,user,rating"),
    "synonyms": (lines("{r}\t{m}\t{u}"), " Score, movieId ,user_id"),
    "words for the rest": (lines("{u}|{m}|Drama|{r}|9"), "user,movie,genre,rating,timestamp"),
    "decimal commas": (lines("{u};{m};a, b;{r}").replace(".", ","), "user,item,,rating"),
    "titles with spaces": (lines("{u}\tToy Story 2 3\t{m}\t{r}"), "user,-,item,rating"),
    "trailing separators": (lines("{m},{u},{r},,"), "item,user,rating"),
    "title and gaps": ("My export\n\n10,3,\n" + lines("{m},{u},{r}"), "item,user,rating"),
    "list over odd names": ("a,b,c,d\n" + lines("{m},{u},7,{r}") + "a,b,c,d\n", "item,user,-,rating"),
    "list over known names": ("user,item,rating,score\n" + lines("{u},{m},1,{r}"), "user,item,-,rating"),
    "roles, not all listed": ("time,movieId,userId,stars\n" + lines("9,{m},{u},{r}"), "user,item,rating"),
    "names": ("liked;what;n;who\n" + lines("{r};{m};7;{u}"), "who,what,liked"),
    "pairs": ("Title\nHow Much,What,Who\n" + lines("{r},{m},{u}"), "item=what,user=who,rating=How Much"),
    "one pair": ("user,item,rating,taste\n" + lines("{u},{m},1,{r}"), "rating=taste"),
    "pairs overrule names": ("user,item,rating\n" + lines("{m},{u},{r}"), "user=item,item=user"),
    "JSON": (json_lines(FRAME), None),
    "JSON as typed": (
        "\ufeff\r\n" + lines(' {{"Stars": "{r}", "tags": [{{}}], "asin": {m}.0, "reviewerID": "{u}"}}\r\n'),
        None,
    ),
    "JSON with an odd first key": (json_lines(FRAME.reset_index(names="$id")), None),
    "JSON in any order": (json_lines(FRAME[:3].iloc[:, ::-1]) + json_lines(FRAME[3:]), "user,item,rating"),
    "JSON, rating late": ('{"user": 1, "item": 1}\n' * 200 + json_lines(FRAME), None),
    "JSON by names": (json_lines(ODD_NAMES), "who,what,liked"),
    "JSON by a list": (json_lines(ODD_NAMES.iloc[:, ::-1]), "rating,item,user"),
    "Parquet": (FRAME.to_parquet(), None),
    "Parquet, other types": (FRAME.astype({"user": float, "item": "category"})[::-1].to_parquet(), None),
    "Parquet, ids in the index": (FRAME.set_index(["user", "item"]).to_parquet(), None),
    "Parquet by pairs": (ODD_NAMES.to_parquet(), "user=who,item=what,rating=liked"),
    "Parquet by a list": (ODD_NAMES.iloc[[3, 1, 2, 0, 5, 4]].to_parquet(), "user,item,rating"),
}


@pytest.mark.parametrize(("content", "columns"), SAME.values(), ids=SAME)
def test_forms_read_alike(tmp_path, content, columns):
    ratings, _ = read(tmp_path, content, columns)
    assert ratings.matrix.toarray().tolist() == MATRIX
    assert (ratings.user_ids.tolist(), ratings.movie_ids.tolist()) == ([1, 2, 11], [1, 9, 10, 1000])
    assert ratings.matrix.nnz == len(ROWS) and not ratings.are_clicks


CLICKED = {
    "two columns": ("user\titem\n" + lines("{u}\t{m}"), None),
    "joined files": (lines("user,item,date\nu{u},m{m},2024-01-01"), None),
    "no header": (lines("{u},{m},964982703"), "user,item,timestamp"),
    "text ids": (lines("u{u} m{m}"), "user,item"),
    "text ids, one name known": ("user,thing\n" + lines("u{u},m{m}"), "user,item"),
    "odd names": ("a,b\n" + lines("{u},{m}"), "user,item"),
    "rating passed over": (FRAME.to_csv(index=False), "user,item,-"),
    "JSON": (json_lines(FRAME[["item", "user"]]), None),
    "Parquet": (ODD_NAMES.to_parquet(), "user=who,item=what,rating=-"),
}


@pytest.mark.parametrize(("content", "columns"), CLICKED.values(), ids=CLICKED)
def test_clicks(tmp_path, content, columns):
    ratings, notes = read(tmp_path, content, columns)
    assert ratings.matrix.toarray().tolist() == CLICKS
    assert ratings.are_clicks and "read 6 clicks" in notes and "dropped" not in notes


def test_the_columns_that_were_read_are_named(tmp_path):
    assert (
        "the user is '4', the item is '3', the rating is '1'"
        in read(tmp_path, lines("{r},7,{m},{u}"), "rating,-,item,user")[1]
    )


GRID = pd.DataFrame(np.random.default_rng(0).integers(0, 6, (9, 7)), range(101, 110), range(9001, 9008))
MATRICES = {
    "bare": GRID.to_csv(sep=" ", header=False, index=False),
    "numbered columns": GRID.set_axis(range(7), axis=1).to_csv(index=False),
    "labelled, with gaps": GRID[GRID > 2].rename_axis("userId").to_csv(),
    "titled": GRID.add_prefix("Film ").rename_axis("user").to_csv(sep=";"),
    "wide, in percent": pd.concat([GRID * 20] * 3, axis=1).to_csv(header=False, index=False),
}


@pytest.mark.parametrize("columns", [None, "user,item,rating"])
@pytest.mark.parametrize("content", MATRICES.values(), ids=MATRICES)
def test_a_matrix_is_refused(tmp_path, content, columns):
    with pytest.raises(InputError, match=r"Each row must be one rating|lists 3 columns"):
        read(tmp_path, content, columns)


FIVE = lines("{u},{m},3,0,{r}")
CSV = FRAME.to_csv(index=False)
REFUSED = [
    (FIVE, "user,item,rating", "lists 3 columns, but the table has 5"),
    (FIVE, "user,item,-,-,-,rating", "lists 6 columns, but the table has 5"),
    (FIVE, "user,item,-,-,ratng", "does not know 'ratng'"),
    (lines("{u},{m},{r}"), "user,item,ratng", "has no column 'ratng'"),
    (FIVE, "user,-,-,-,rating", "needs a user and an item"),
    (FIVE, "user,item,item,-,rating", "names the item twice"),
    (FIVE, "user=1,item=2,rating=5", "has no column '2' for the item"),
    (lines("{u},{m},{r}") + "1,2,3,4\n", "user,item,rating", "line 7 has more than"),
    ("1,2,good\n" + lines("{u},{m},{r}"), "user,item,rating", "line 1, column .*'good' is no rating"),
    ("0,1,2\n" + lines("{u},{m},{r}"), "user,item,rating", "column numbers"),
    (CSV, "user,item,ratng", "has no column 'ratng' for the rating"),
    (CSV, "rating=liked", "has no column 'liked'"),
    (CSV, "usr=user", "cannot use 'usr'"),
    (CSV, "user=item,item=item", "one column two roles"),
    (CSV, "item,user,rating", "column 2 for the user, but its name is 'item'.*user=item,item=user"),
    ("user,item,time,stars\n" + lines("{u},{m},9,{r}"), "user,item,rating,-", "its name is 'time'"),
    (ODD_NAMES.to_csv(index=False), "user=who,item=what", "no rating column.* rating=liked"),
    (json_lines(FRAME.rename(columns={"rating": "liked"})), None, "no rating column.* rating=liked"),
    (json_lines(FRAME)[:-5], None, "line 6 is not one whole JSON object"),
    ("# export\n" + json_lines(FRAME), None, "line 1 is not one whole JSON object"),
    (FRAME.to_json(orient="records"), None, "line 1 opens a JSON array"),
    (FRAME.to_json(orient="records", indent=2), None, "line 1 opens a JSON array"),
    (FRAME.to_json(), None, "no header with a user.* 'user.0, user.1"),
    (
        json_lines(FRAME) + '\n{"user": 1, "item": 1, "rating": "good"}',
        None,
        "line 8, column .*'good' is no rating",
    ),
    (FRAME.rename(columns={"rating": "liked"}).to_parquet(), None, "no rating column.* rating=liked"),
    (FRAME.assign(rating=[1, 2, 3, 4, np.inf, 5]).to_parquet(), None, "row 5, column .*'inf' is no rating"),
    (FRAME.assign(item=[[1, 2]] * 6).to_parquet(), None, "'item' holds lists"),
    (FRAME.to_parquet()[:-20], None, "cannot be read as Parquet"),
    (FRAME[:0].to_parquet(), None, "has no rows"),
]


@pytest.mark.parametrize(("content", "columns", "cause"), REFUSED, ids=[each[-1] for each in REFUSED])
def test_refusals_name_the_cause(tmp_path, content, columns, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content, columns)


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_long_ids_keep_their_digits_beside_gaps(tmp_path, form):
    users = [2**53 + 1, 2**53, None, 2**53]
    table = {"user": users, "item": ["a", "a", "a", "é"], "rating": [2, 3, 4, None]}
    if form == "parquet":
        content = pd.DataFrame(table | {"user": pd.array(users, "Int64")}).to_parquet()
    else:
        rows = zip(*table.values(), strict=True)
        content = "\n".join(json.dumps(dict(zip(table, row, strict=True))) for row in rows)
    ratings, notes = read(tmp_path, content)
    assert ratings.user_ids.tolist() == [2**53, 2**53 + 1]
    assert ratings.matrix.toarray().tolist() == [[3], [2]]
    assert "lack a user, a movie or a rating: 2" in notes


@pytest.mark.parametrize(
    ("name", "content"),
    [("ratings.jsonl.gz", gzip.compress(json_lines(FRAME).encode())), ("part-0.parquet", FRAME.to_parquet())],
    ids=["JSON", "Parquet"],
)
def test_a_folder_may_hold_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "README.txt").write_text("About these ratings")
    assert (
        reading.read_ratings(find_ratings(tmp_path), print, parse_columns(None)).matrix.toarray().tolist()
        == MATRIX
    )


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    form=st.sampled_from([*SAME.values(), *CLICKED.values()]),
    at=st.integers(0, 120),
    cut=st.integers(0, 40),
    damage=st.text(',;:\t "\n\r\0{}[\\.-e9x', max_size=6),
)
def test_damage_gives_finite_ratings_or_one_line(tmp_path_factory, form, at, cut, damage):
    content, columns = form
    clean = content.encode() if isinstance(content, str) else content
    try:
        ratings, _ = read(
            tmp_path_factory.getbasetemp(), clean[:at] + damage.encode() + clean[at + cut :], columns
        )
    except InputError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert ratings.matrix.nnz and np.isfinite(ratings.matrix.data).all()
