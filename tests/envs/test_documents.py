"""YAML and JSON as users write them."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from envs.documents import parse_document, read_document
from envs.errors import InputError

seeded = settings(derandomize=True, deadline=None, database=None)
EXPECTED = {"env": {"alpha": 0.5}, "seeds": [0, 1]}
YAML = "env:\n  alpha: 0.5\nseeds: [0, 1]\n"


@pytest.mark.parametrize(
    "content",
    [
        ("\ufeff" + YAML.replace("\n", "\r\n")).encode(),
        YAML.encode("utf-16"),
        YAML.upper().encode(),
        f"---\n{YAML}---\n".encode(),
        json.dumps(EXPECTED, indent="\t").encode(),
        json.dumps(EXPECTED, separators=(",", ":")).encode(),
        b'{"env": {"alpha": 5e-1,}, "seeds": [0, 1,],}',
        b"env:\n  <<: {alpha: 0.1}\n  alpha: .5  # the merged value yields\nseeds:\n- 0\n- +1",
    ],
)
def test_saved_forms_read_alike(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert read_document(tmp_path / "file") == EXPECTED


def test_plain_values_hold_no_surprises():
    values = parse_document("[1e-4, 1_000, TRUE, None, no, 1:30, 2024-01-02, 0x10, 010, '3', !!str 3]", "x")
    assert values == [0.0001, 1000, True, None, "no", "1:30", "2024-01-02", "0x10", "010", "3", "3"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 12))
LADDER = "a0: &a0 [x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}]\n" for i in range(1, 99))
REFUSED = [
    ("env:\n  alpha: 1\n  Alpha: 2\n", "line 3.* duplicate key 'env.alpha'"),
    ('{"alpha": 1, "alpha": 1}', "duplicate key 'alpha'"),
    ("deep: " + "[" * 500_000, "nesting depth|nested deeper"),
    ("deep: " + "[" * 900 + "]" * 900, "nested deeper than the limit of 16"),
    (LADDER, "'a15' is nested deeper"),
    (BOMB, "aliases pass the limit"),
    ("loop: &loop [*loop]", "nested deeper"),
    ("x: !!python/object/apply:os.getcwd []", "tag .*python/object"),
    ("a: 1\n---\nb: 2\n", "second document"),
    ("[1, 2]: 3", "key must be a word"),
    ("env:\n\talpha: 1\n", r"line 2, '\\talpha"),
    ("steps=5\n", "with a colon and a space"),
    ("```yaml\nsteps: 5\n```", "line 1, '```"),
    ("seeds: 1\nsteps:\xa05\nenv: {}\n", r"from line 2, 'steps:\\xa05'"),
    ("day: !!timestamp 2024-01-02", "tag .*timestamp"),
    ("# nothing yet\n", "is empty"),
    ("#" * 1_000_001, "larger than the limit of 1 MB"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_refusals_name_the_cause(tmp_path, content, cause):
    (tmp_path / "file").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_document(tmp_path / "file", max_bytes=1_000_000)


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(10**20), 10**20)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text("ab é#:'\"\\\n", max_size=6)
)
DOCUMENTS = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abc_", min_size=1), inner),
    max_leaves=12,
)


@seeded
@given(document=DOCUMENTS, indent=st.sampled_from([None, 2, "\t"]), flow=st.booleans())
def test_what_other_libraries_write_reads_back(document, indent, flow):
    assert parse_document(json.dumps(document, indent=indent), "x") == document
    assert parse_document(yaml.safe_dump(document, default_flow_style=flow), "x") == document


@settings(seeded, max_examples=200)
@given(text=st.text("[]{}:,-?&*!<|>'\"#%\n\t a1.e\\\0\xa0", max_size=20))
def test_any_text_gives_plain_data_or_one_line(text):
    try:
        document = parse_document(text, "x")
    except InputError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert json.loads(json.dumps(document, allow_nan=False)) == document
