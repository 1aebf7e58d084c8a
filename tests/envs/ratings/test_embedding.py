"""From ratings to embeddings: the values, the cache, the downloads and `dczero embed`."""

import dataclasses
import functools
import hashlib
import http.server
import io
import json
import shutil
import ssl
import subprocess
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dczero.cli.main import main
from dczero.runs.folder import claim_folder
from envs.embedding_source import resolve_embeddings
from envs.embeddings import Embeddings, default_embeddings, load_embeddings
from envs.errors import InputError
from envs.ratings import embedding, reading

RANK, MIN_RATINGS = 4, 5


def make_table():
    """Users by movies, NaN where unrated. User 0 gives only threes, and movie 0 is too rare to keep."""
    rng = np.random.default_rng(0)
    table = np.where(rng.random((30, 15)) < 0.6, rng.integers(1, 11, (30, 15)) / 2, np.nan)
    table[0] = 3
    table[MIN_RATINGS - 1 :, 0] = np.nan
    return table


TABLE = make_table()
ROWS = [(user + 1, 3 * movie + 1, TABLE[user, movie]) for user, movie in np.argwhere(np.isfinite(TABLE))]


def as_text(rows=ROWS, separator=",", header="userId,movieId,rating,timestamp\r\n"):
    return header + "".join(separator.join(map(str, (*row, 964982703))) + "\n" for row in rows)


def embed(source, rank=RANK, min_ratings=MIN_RATINGS, columns=None):
    notes = []
    embeddings = resolve_embeddings(source and str(source), rank, min_ratings, notes.append, columns)
    return embeddings, "\n".join(notes)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DCZERO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def ratings(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text(as_text())
    return path


def test_embeddings_are_those_of_a_dense_svd(ratings):
    embeddings, notes = embed(ratings)
    kept = TABLE[:, 1:]
    left, values, right = np.linalg.svd(np.nan_to_num(kept - np.nanmean(kept, 1, keepdims=True)))
    signs = np.array([np.sign(max(component, key=abs)) for component in right[:RANK]])
    for found, vectors in (embeddings.users, left[1:]), (embeddings.movies, right.T):
        expected = vectors[:, :RANK] * signs * np.sqrt(values[:RANK])
        np.testing.assert_allclose(found, expected / np.linalg.norm(expected, axis=1)[:, None], atol=1e-6)
    np.testing.assert_allclose(embeddings.singular_values, values[:RANK])
    assert embeddings.movie_ids.tolist() == list(range(4, 44, 3))
    assert embeddings.user_ids.tolist() == list(range(2, 31))
    assert embeddings.num_ratings == np.isfinite(kept).sum()
    assert "vector is zero: 1" in notes


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("user,item\n", "{},{}", None),
        (",userId,movieId,timestamp\n", "7,{},{},964982703", None),
        ("", "{} {} 1", "user,item,rating"),
        ("user,item,rating\n", "{},{},{}", "rating=-"),
        ("", "{1};{0}", "item,user"),
    ],
)
def test_clicks_are_embedded_as_a_dense_table_of_ones_and_zeros(ratings, header, row, columns):
    ratings.write_text(header + "".join(row.format(*each) + "\n" for each in ROWS + ROWS[20:60]))
    embeddings, notes = embed(ratings, columns=columns)
    clicked = np.isfinite(TABLE[:, 1:]).astype(float)
    left, values, right = np.linalg.svd(clicked - clicked.mean(1, keepdims=True))
    signs = np.array([np.sign(max(component, key=abs)) for component in right[:RANK]])
    # User 0 clicked everything, which says nothing of their taste.
    for found, vectors in (embeddings.users, left[1:]), (embeddings.movies, right.T):
        expected = vectors[:, :RANK] * signs * np.sqrt(values[:RANK])
        np.testing.assert_allclose(found, expected / np.linalg.norm(expected, axis=1)[:, None], atol=1e-6)
    np.testing.assert_allclose(embeddings.singular_values, values[:RANK])
    assert embeddings.num_ratings == clicked.sum()
    assert f"read {len(ROWS) + 40} clicks" in notes and "pair: 40; each pair counts once" in notes


def test_user_ids_pass_over_users_of_rare_movies_only(ratings):
    before = embed(ratings)[0]
    ratings.write_text(as_text([(0, 999, 4), *ROWS]))
    after = embed(ratings)[0]
    assert after.user_ids.tolist() == list(range(2, 31))
    np.testing.assert_array_equal(after.users, before.users)


def test_the_order_of_rows_does_not_change_a_byte(ratings):
    first = embed(ratings)[0].to_bytes()
    ratings.write_text(as_text([ROWS[i] for i in np.random.default_rng(1).permutation(len(ROWS))]))
    assert embed(ratings)[0].to_bytes() == first


def test_text_ids_survive_the_file(ratings, tmp_path):
    ratings.write_text(as_text([(f"u{user}", f"é{movie}", rating) for user, movie, rating in ROWS]))
    (tmp_path / "e.npz").write_bytes(embed(ratings)[0].to_bytes())
    assert embed(tmp_path / "e.npz")[0].movie_ids.tolist()[:3] == ["é4", "é7", "é10"]
    assert embed(tmp_path / "e.npz")[0].user_ids.tolist()[7:9] == ["u9", "u10"]
    with pytest.raises(InputError, match=r"env\.columns is for ratings"):
        embed(tmp_path / "e.npz", columns="user,item,rating")


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (ROWS, {"rank": 14}, "too small for rank 14"),
        (ROWS, {"min_ratings": 31}, "0 of 15 movies have at least 31"),
        ([(user, movie, 3) for user, movie, _ in ROWS], {}, "no user's ratings vary.* clicks"),
        ([(user, movie, 1) for user in range(1, 9) for movie in range(8)], {}, "every user clicked every"),
        ([(user, movie, movie % 2) for user in range(1, 9) for movie in range(8)], {}, "only 1 dimensions"),
    ],
)
def test_too_little_is_refused(ratings, rows, settings, cause):
    ratings.write_text(as_text(rows))
    with pytest.raises(InputError, match=cause):
        embed(ratings, **settings)


def test_the_cache_goes_by_content_and_settings(ratings, monkeypatch, cache_folder):
    first, first_notes = embed(ratings)
    moved = ratings.rename(ratings.with_name("moved.csv"))
    with monkeypatch.context() as patch:
        patch.delattr(embedding, "read_ratings")
        again, notes = embed(moved)
    assert again.to_bytes() == first.to_bytes()
    assert first_notes.partition("\n")[2] in notes

    for entry in cache_folder.rglob("*.npz"):
        entry.write_bytes(b"damaged")
    assert embed(moved)[0].to_bytes() == first.to_bytes()
    assert embed(moved, rank=3)[0].rank == 3
    assert len(embed(moved, min_ratings=1)[0].movies) == 15
    moved.write_text(as_text(ROWS[:-1]))
    assert embed(moved)[0].num_ratings == first.num_ratings - 1


def test_the_cache_goes_by_the_columns_and_repeats_its_notes(ratings):
    clean = embed(ratings)[0].to_bytes()
    ratings.write_text("".join(f"{movie},{user},{rating}\n" for user, movie, rating in ROWS))
    for _ in range(2):
        assert embed(ratings, columns="user,item,rating")[0].user_ids.tolist() == list(range(1, 44, 3))
        named, notes = embed(ratings, columns="item,user,rating")
        assert named.to_bytes() == clean and "the user is '2'" in notes
    assert "from the cache" in notes


def test_what_the_first_method_cached_is_not_served(ratings, cache_folder):
    ratings.write_text("".join(f"{user},{movie},{movie % 5},0,{rating}\n" for user, movie, rating in ROWS))
    key = hashlib.sha256(ratings.read_bytes() + repr((1, RANK, MIN_RATINGS)).encode()).hexdigest()
    (cache_folder / "embeddings").mkdir(parents=True)
    (cache_folder / "embeddings" / f"{key}.npz").write_bytes(default_embeddings().to_bytes())
    (cache_folder / "embeddings" / f"{key}.txt").write_text("")
    with pytest.raises(InputError, match="no header"):
        embed(ratings)


def test_a_cache_that_cannot_be_written_only_warns(ratings, cache_folder):
    cache_folder.write_text("a file")
    embeddings, notes = embed(ratings)
    assert embeddings.rank == RANK and "not cached" in notes


def test_the_shipped_embeddings():
    embeddings = default_embeddings()
    assert (embeddings.users.shape, embeddings.movies.shape) == ((609, 20), (1297, 20))
    assert embeddings.num_ratings == 67_898
    # User 53 gave every movie five stars.
    assert embeddings.user_ids.tolist() == [user for user in range(1, 611) if user != 53]
    np.testing.assert_allclose(
        embeddings.singular_values[[0, 1, 2, -1]], [64.219, 32.942, 30.286, 21.49], atol=1e-3
    )
    with pytest.raises(InputError, match=r"env\.rank is 8.* made with 20"):
        embed(None, 8, 20)


def test_files_without_user_ids_are_read_and_written_as_format_1(tmp_path):
    path = Path(__file__).parents[2] / "data" / "release_1" / "embeddings.npz"
    old = load_embeddings(path)
    assert old.user_ids is None
    positional = Embeddings(
        old.users, old.movies, old.movie_ids, old.singular_values, old.num_ratings, old.min_ratings
    )
    assert positional.to_bytes() == path.read_bytes()

    shipped = default_embeddings()
    (tmp_path / "few.npz").write_bytes(dataclasses.replace(shipped, users=shipped.users[:8]).to_bytes())
    few = load_embeddings(tmp_path / "few.npz")
    assert len(few.users) == 8 and few.user_ids is None


def test_foreign_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "e.npz"
    shipped = default_embeddings()
    for content in b"text", dataclasses.replace(shipped, users=shipped.users * np.nan).to_bytes():
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            load_embeddings(path)
    np.savez(
        path, embeddings_format_version=1, **vars(shipped) | {"movie_ids": shipped.movie_ids.astype(object)}
    )
    with pytest.raises(InputError, match="damaged"):
        load_embeddings(path)
    np.savez(path, embeddings_format_version=2, **vars(shipped) | {"user_ids": shipped.user_ids[1:]})
    with pytest.raises(InputError, match="damaged"):
        load_embeddings(path)
    np.savez(path, embeddings_format_version=3)
    with pytest.raises(InputError, match="newer dczero"):
        load_embeddings(path)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(at=st.integers(-700, 700), flip=st.integers(1, 255))
def test_a_changed_byte_never_changes_the_vectors(tmp_path_factory, at, flip):
    original = default_embeddings().to_bytes()
    content = bytearray(original)
    content[at] ^= flip
    path = tmp_path_factory.getbasetemp() / "flipped.npz"
    path.write_bytes(content)
    try:
        assert load_embeddings(path).to_bytes() == original
    except InputError as error:
        assert "damaged" in str(error)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves releases on loopback. `publish(name, members)` adds one and returns the path of its zip."""
    site = tmp_path / "site"
    site.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)

    def add(name, members):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for member, content in members.items():
                archive.writestr(member, content)
        monkeypatch.setitem(reading.SHA256, name, hashlib.sha256(file.getvalue()).hexdigest())
        (site / f"{name}.zip").write_bytes(file.getvalue())
        return site / f"{name}.zip"

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setattr(reading, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield add
        server.shutdown()


def csv_release(name):
    others = dict.fromkeys(("movies.csv", "tags.csv", "links.csv", "genome-scores.csv", "README.txt"), "x")
    return {f"{name}/{file}": content for file, content in (others | {"ratings.csv": as_text()}).items()}


RELEASES = {name: csv_release(name) for name in ("ml-latest-small", "ml-20m", "ml-25m", "ml-32m")} | {
    "ml-100k": {"ml-100k/u.data": as_text(ROWS, "\t", ""), "ml-100k/u1.base": "x", "ml-100k/u.item": "x"},
    "ml-1m": {"ml-1m/ratings.dat": as_text(ROWS, "::", ""), "ml-1m/users.dat": "x"},
    "ml-10m": {"ml-10M100K/ratings.dat": as_text(ROWS, "::", ""), "ml-10M100K/split_ratings.sh": "x"},
}


@pytest.mark.parametrize("name", reading.SHA256)
def test_a_release_is_downloaded_once(name, publish, ratings):
    served = publish(name, RELEASES[name])
    embeddings, notes = embed(name.upper())
    assert embeddings.to_bytes() == embed(ratings)[0].to_bytes()
    assert notes.count(f"downloading {name}: 100%") == 1
    served.unlink()
    assert "downloading" not in embed(name)[1]


def test_a_failed_download_gives_the_address_and_keeps_nothing(publish, cache_folder, monkeypatch):
    with pytest.raises(InputError, match=rf"{reading.BASE_URL}ml-1m\.zip: .*404.* by hand"):
        embed("ml-1m")
    publish("ml-1m", RELEASES["ml-1m"]).write_bytes(b"something else")
    with pytest.raises(InputError, match="checksum"):
        embed("ml-1m")
    assert not [path for path in cache_folder.rglob("*") if path.is_file()]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_certificate_that_nobody_vouches_for_is_refused(tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key -out certificate"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        monkeypatch.setattr(reading, "BASE_URL", f"https://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(InputError, match=r"certificate could not be verified.* by hand"):
            embed("ml-1m")


def test_an_unknown_name_lists_the_releases():
    with pytest.raises(InputError, match=r"ml-2m: no such file.*ml-100k, ml-1m"):
        embed("ml-2m")


def command(ratings, *more):
    return main(
        ["embed", str(ratings), "--rank", str(RANK), "--min-ratings", str(MIN_RATINGS), *map(str, more)]
    )


def test_the_command_prints_json_and_writes_a_file_that_runs_can_use(ratings, tmp_path, capsys):
    out = tmp_path / "new" / "vectors"
    assert command(ratings, "--json", "--out", out) == 0
    result = json.loads(capsys.readouterr().out)
    assert result.pop("singular_values") == embed(out)[0].singular_values.tolist()
    assert result == {"users": 29, "movies": 14, "ratings": np.isfinite(TABLE[:, 1:]).sum()}
    assert command(ratings, "--out", out, "--rank", 2) == 0
    assert load_embeddings(out).rank == 2


def test_the_command_takes_columns_that_begin_with_a_dash(ratings, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    clean = embed(ratings)[0].to_bytes()
    ratings.write_text("".join(f"7,{user},{movie},2,{rating}\n" for user, movie, rating in ROWS))
    assert command(ratings, "--columns", "-,user,movie,-,rating", "--out=~/e.npz") == 0
    assert (tmp_path / "e.npz").read_bytes() == clean


def test_the_command_overwrites_nothing_else(ratings, tmp_path, capsys):
    np.savez(tmp_path / "other.npz", users=[1])
    with claim_folder(tmp_path / "run", "train"):
        (tmp_path / "run" / "embeddings.npz").write_bytes(default_embeddings().to_bytes())
    for out in ratings, tmp_path / "other.npz", tmp_path / "run" / "embeddings.npz":
        before = out.read_bytes()
        assert command(ratings, "--out", out) == 2
        assert "choose another --out" in capsys.readouterr().err
        assert out.read_bytes() == before
