"""A table of ratings reads the same however it was saved, or is refused with the cause."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envs.errors import InputError
from envs.ratings import reading
from envs.ratings.columns import parse_columns
from envs.ratings.reading import find_ratings
from envs.tables import text as text_tables

ROWS = [(1, 10, 4.0), (1, 9, 0.5), (2, 10, 3.5), (2, 1000, 0.0), (11, 9, 5.0), (11, 1, 2.5)]
# Users 1, 2, 11 by movies 1, 9, 10, 1000.
MATRIX = [[0, 0.5, 4, 0], [0, 0, 3.5, 0], [2.5, 5, 0, 0]]
HEADER = "userId,movieId,rating,timestamp\n"
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def lines(template):
    return "".join(template.format(u=u, m=m, r=r) + "\n" for u, m, r in ROWS)


BODY = lines("{u},{m},{r},964982703")
CLEAN = HEADER + BODY


def read(path, content=None, columns=None):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    notes = []
    return reading.read_ratings(find_ratings(path), notes.append, parse_columns(columns)), "\n".join(notes)


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


SAME = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "u.data": BODY.replace(",", "\t"),
    "ratings.dat": BODY.replace(",", "::"),
    "colons and a clock": "time::user::item::rating\n" + lines("10:11:12::{u}::{m}::{r}"),
    "pipes": "User | Movie | Stars\n" + lines("{u} | {m} | {r}"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "title": "Ratings by user and movie\n\nExported,2024-01-01,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": HEADER + "\n  \n" + lines("{u},{m},{r},1\n,,,"),
    "totals": CLEAN + "Total,1039,15.5,\n",
    "quotes": '"user", "movie", "rating"\n' + lines('"{u}", "{m}", "{r}"'),
    "trailing separators": HEADER + lines("{u},{m},{r},1,"),
    "other order": "Rating (0-5),Title,MOVIE ID,user_id\n" + lines('{r},"Good, Bad",{m},{u}'),
    "typed names": "user_id:token\titem_id:token\trating:float\n" + lines("{u}\t{m}\t{r}"),
    "index column": ",user,item,score\n" + lines("7,{u},{m},{r}"),
    "lists in a column": "user,item,rating,genres\n" + lines("{u},{m},{r},a;b;3|c|4"),
    "ids as floats": HEADER + lines("{u}.0,{m}.0,{r},1"),
    "header as a comment": "# rating user movie\n" + lines("{r} {u} {m}"),
    "wide digits": CLEAN.replace("11,9,", "１１,９,"),
    "a failed formula": CLEAN + "#REF!,9,4,1\n",
    "ids as text": HEADER + lines("u{u},tt{m},{r},1"),
    "ids with thousands": "user;movie;rating\n" + lines("{u};{m:,};{r}"),
    "titles on two lines": "title,user,movie,rating\n" + lines('"Part\nTwo",{u},{m},{r}'),
    "latin-1 titles": ("user,movie,rating,title\n" + lines("{u},{m},{r},Amélie")).encode("latin-1"),
    "joined files": HEADER + lines("{u},{m},{r},1\n" + HEADER.strip()),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_saved_forms_read_alike(tmp_path, content):
    ratings, _ = read(tmp_path / "ratings.csv", content)
    assert ratings.matrix.toarray().tolist() == MATRIX
    assert ratings.matrix.nnz == len(ROWS)


HEADLESS = {
    "commas": lines("{u},{m},{r}"),
    "aligned with spaces": lines("{u:4} {m:6} {r:5}"),
    "decimal commas": lines("{u};{m};{r}").replace(".", ","),
    "title": "My ratings of 2024\n\n" + lines("{u},{m},{r}"),
    "numpy's savetxt": lines("{u:.18e} {m:.18e} {r:.18e}"),
}


@pytest.mark.parametrize("content", HEADLESS.values(), ids=HEADLESS)
def test_without_a_header_the_user_says_what_the_columns_hold(tmp_path, content):
    with pytest.raises(InputError, match=r"--columns .* user,item,rating"):
        read(tmp_path / "ratings.csv", content)
    assert read(tmp_path / "ratings.csv", content, "user,item,rating")[0].matrix.toarray().tolist() == MATRIX


PACKED = {
    "r.csv.gz": gzip.compress(CLEAN.encode()),
    "r.csv.BZ2": bz2.compress(CLEAN.encode()),
    "r.xz": lzma.compress(CLEAN.encode()),
    "one.zip": zipped({"export": CLEAN, "__MACOSX/._export": "\0"}),
    "ml.ZIP": zipped({"ml/movies.csv": "x", "ml/README.txt": "x", "ml/Ratings.csv": CLEAN}),
}


@pytest.mark.parametrize("name", PACKED)
def test_compressed_files_and_their_folders(tmp_path, name):
    assert read(tmp_path / name, PACKED[name])[0].matrix.toarray().tolist() == MATRIX
    assert read(tmp_path)[0].matrix.toarray().tolist() == MATRIX


@pytest.mark.parametrize("name", PACKED)
def test_cut_off_archives_are_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot be read"):
        read(tmp_path / name, PACKED[name][:-30])


def test_a_folder_must_leave_no_doubt(tmp_path):
    with pytest.raises(InputError, match="holds no table"):
        read(tmp_path)
    for name in "ratings_2020.csv", "ratings_2021.csv":
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match=r"several files .*ratings_2020\.csv, ratings_2021\.csv"):
        read(tmp_path)


REFUSED = [
    ("", "has no rows"),
    (HEADER, "has no rows"),
    (HEADER + lines("{u},{m},,1"), "each of its 6 rows lacks"),
    (CLEAN.encode("utf-16"), "UTF-8"),
    ("Dear reader\n", "no header with a user and an item"),
    ("movieId,title,genres\n1,Some Film,Drama\n", "no header with a user and an item"),
    ("userId,movieId,tag,timestamp\n1,2,funny,9\n", "no rating column"),
    ("userId,movieId,liked,timestamp\n1,2,1,9\n", "no rating column.* rating=liked.* rating=- "),
    ("user,item,\n1,2,4\n", "no rating column"),
    (lines("{u}\t{m}\t1\t{r}"), "no header.* --columns"),
    (lines("{u}::{m}::1::{r}::964982703"), "no header.* --columns"),
    ("%%MatrixMarket matrix coordinate real general\n11 1000 6\n" + lines("{u} {m} {r}"), "no header"),
    ("user,movie,score,stars\n1,2,3,4\n", "both 'score' and 'stars'"),
    (CLEAN + "3,9,good,1\n", "line 8, column 'rating': 'good' is no rating"),
    (CLEAN + "3,9,inf,1\n", "line 8, column 'rating': 'inf'"),
    (CLEAN + '3,9,"1,234",1\n', "line 8, column 'rating': '1,234'"),
    (CLEAN + "3,9,4,5,1\n", "line 8 has more than"),
    (CLEAN + "3,9,4,5,1,2,3\n", "line 8 has more than"),
    (HEADER + "3,9,4,5,1,2,3\n" + BODY, "line 2 has more than"),
    (CLEAN + '3,9,4,"1\n4,9,4,1\n', "line 8 has a stray quote"),
    (CLEAN + '3,9,4,"Best\n4,9,4,fine\n5,9,4,"Worst\n', "line 8 has a stray quote"),
    (HEADER.replace(",", "::") + lines('{u}::{m}::{r}::"x'), "line 2 has a stray quote"),
    (CLEAN + "1.23457E+15,9,4,1\n", "rounded by a spreadsheet"),
]


@pytest.mark.parametrize("chunk_rows", [2, 1000])
@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_refusals_name_the_cause(tmp_path, monkeypatch, content, cause, chunk_rows):
    monkeypatch.setattr(text_tables, "CHUNK_CELLS", 4 * chunk_rows)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "ratings.csv", content)


def test_repeats_are_averaged_and_gaps_are_counted(tmp_path):
    extra = "1,10,1,1\n1,10,1,2\n3,9,,1\n3,9,NaN,1\n,9,4,1\nNA,9,4,1\n"
    ratings, notes = read(tmp_path / "ratings.csv", CLEAN + extra)
    assert ratings.matrix.toarray().tolist() == [[0, 0.5, 2, 0], *MATRIX[1:]]
    assert "lack a user, a movie or a rating: 4" in notes
    assert "repeat a (user, movie) pair: 2" in notes


def test_text_ids_are_not_taken_for_numbers_or_gaps(tmp_path):
    ratings, _ = read(tmp_path / "ratings.csv", "user,isbn,rating\nann,007,1\nann,7,2\nNA,7,3\n")
    assert ratings.movie_ids.tolist() == ["7", "007"]
    assert ratings.matrix.toarray().tolist() == [[3, 0], [2, 1]]


def test_a_word_among_numbers_is_pointed_out(tmp_path):
    rows = "".join(f"{user},1,4\n" for user in [*range(30), "about 7"])
    ratings, notes = read(tmp_path / "ratings.csv", "user,item,rating\n" + rows)
    assert len(ratings.user_ids) == 31
    assert "user ids that are not numbers: 1, such as 'about 7'" in notes


def test_a_value_may_span_lines(tmp_path):
    text = "user,movie,rating,review\n" + lines('{u},{m},{r},"Fine, ""yes"".\nWell, so, so, really."')
    ratings, _ = read(tmp_path / "r.zip", zipped({"r.csv.gz": gzip.compress(text.encode())}))
    assert ratings.matrix.toarray().tolist() == MATRIX


@seeded
@given(
    rows=st.lists(
        st.tuples(st.integers(3, 9), st.integers(5, 12), st.integers(-4, 10)), min_size=1, max_size=30
    ),
    order=st.permutations(range(4)),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    comment=st.text(' ,;\t|:"aé7', max_size=8),
    chunk_rows=st.integers(4, 40),
)
def test_any_export_reads_as_a_pivot_table(
    tmp_path_factory, rows, order, separator, quoting, line_end, comment, chunk_rows
):
    table = pd.DataFrame(rows, columns=["user", "movie", "rating"]).assign(comment=comment)
    table["rating"] /= 2
    text = table.iloc[:, order].to_csv(sep=separator, quoting=quoting, lineterminator=line_end, index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_tables, "CHUNK_CELLS", 4 * chunk_rows)
        ratings, _ = read(tmp_path_factory.getbasetemp() / "export.csv", text)
    expected = table.pivot_table("rating", "user", "movie", aggfunc="mean")
    np.testing.assert_allclose(ratings.matrix.toarray(), expected.fillna(0), rtol=1e-6)
    assert ratings.matrix.nnz == expected.count().sum()
    assert ratings.movie_ids.tolist() == expected.columns.tolist()


@settings(seeded, max_examples=200)
@given(
    clean=st.sampled_from([form for form in SAME.values() if isinstance(form, str)]),
    at=st.integers(0, 150),
    cut=st.integers(0, 40),
    damage=st.text(',;:\t "\n\r\0\x1f.-e9x４', max_size=6),
)
def test_damage_gives_finite_ratings_or_one_line(tmp_path_factory, clean, at, cut, damage):
    try:
        ratings, _ = read(
            tmp_path_factory.getbasetemp() / "damaged.csv", clean[:at] + damage + clean[at + cut :]
        )
    except InputError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert ratings.matrix.nnz and np.isfinite(ratings.matrix.data).all()
