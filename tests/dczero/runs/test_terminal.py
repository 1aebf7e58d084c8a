from dczero.runs.terminal import print_table


def test_a_table_wider_than_the_terminal_loses_no_character(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "30")
    columns, row = ["agent.name", "learner.value_weight", "mean"], ["gru_muzero", "100.0", "-1234.5678"]
    print_table("title", columns, [row])
    printed = "".join(capsys.readouterr().out.split())
    assert sorted(printed) == sorted("".join(["title", *columns, *row]))
