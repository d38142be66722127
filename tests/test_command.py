"""End-to-end tests of the ``skactive`` command."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import load_dump, make_customer_table, make_texts

from skactive import ConsoleLabeler
from skactive._cli.main import main
from skactive._storage.item_keys import compute_key

TEXTS, LABELS = make_texts(300)
MAIL = pd.DataFrame({"id": [f"{index:04}" for index in range(300)], "text": TEXTS})
LABEL_BY_TEXT = dict(zip(TEXTS, LABELS, strict=True))
CLASSES = "--classes spam ham"

LABELER_SOURCE = """
SPAM_WORDS = {"win", "cash", "prize", "free", "offer"}

def ask(rows):
    for row in rows:
        with open("queried_ids.txt", "a") as file:
            print(row["id"], file=file)
        yield "**Spam**" if SPAM_WORDS & set(row["text"].split()) else "HAM"
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a directory that contains mail.csv, and undo the imports of --labeler."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_csv(MAIL, "mail.csv")
    yield
    sys.modules.pop("my_labeler", None)


@pytest.fixture
def run_command(capsys):
    """Return a function that runs a command line and returns its standard output."""

    def run_command(command_line):
        main(command_line.split())
        return capsys.readouterr().out

    return run_command


@pytest.fixture
def prompted_texts(monkeypatch):
    """Answer the prompts correctly, but quit at the twelfth. Return the prompted texts."""
    texts = []
    query_console = ConsoleLabeler.__call__

    def record_items(self, items):
        texts.extend(items)
        return query_console(self, items)

    def answer_prompt(prompt):
        return "q" if len(texts) == 12 else LABEL_BY_TEXT[texts[-1]]

    monkeypatch.setattr(ConsoleLabeler, "__call__", record_items)
    monkeypatch.setattr("builtins.input", answer_prompt)
    return texts


def read_csv(file_name):
    return pd.read_csv(file_name, dtype=str, keep_default_na=False)


def write_csv(frame, file_name, **options):
    frame.to_csv(file_name, index=False, **options)


def read_labeled_sheet(file_name="todo.csv"):
    """Read a sheet, and fill in the true labels."""
    sheet = read_csv(file_name)
    return sheet.assign(label=sheet.text.map(LABEL_BY_TEXT))


def export_oracle_rows(run_command, file_name="mail.csv"):
    """Run ``predict`` into out.csv, and return the rows whose label is not a prediction."""
    run_command(f"predict {file_name} -o out.csv")
    return read_csv("out.csv").query("source == 'oracle'")


def count_saved_labels():
    with closing(sqlite3.connect("mail.labels.db")) as connection:
        return connection.execute("SELECT count(*) FROM labels").fetchone()[0]


def test_label_resumes_after_quit(run_command, prompted_texts):
    Path("mail.txt").write_text("\n".join(TEXTS))

    assert "to resume" in run_command(f"label mail.txt {CLASSES} --budget 25")
    assert "Label 12 of 25" in run_command("label mail.txt")

    answered_texts = prompted_texts[:11] + prompted_texts[12:]
    oracle_rows = export_oracle_rows(run_command, "mail.txt")
    assert sorted(oracle_rows.text) == sorted(answered_texts)
    assert len(set(answered_texts)) == len(answered_texts) == 25
    assert np.mean(read_csv("out.csv").label == LABELS) > 0.95


@pytest.mark.parametrize("options", ["", "--id id"])
def test_label_queries_function_once_per_row(run_command, options, sleep_durations):
    Path("my_labeler.py").write_text(LABELER_SOURCE)

    run_command(f"label mail.csv {CLASSES} --labeler my_labeler:ask --budget 30 {options}")
    write_csv(MAIL.sample(frac=1, random_state=0), "mail.csv", sep=";")
    run_command("label mail.csv")

    queried_ids = Path("queried_ids.txt").read_text().split()
    oracle_rows = export_oracle_rows(run_command)
    assert sorted(queried_ids) == sorted(oracle_rows.id)
    assert len(queried_ids) == 30
    assert oracle_rows.label.tolist() == oracle_rows.text.map(LABEL_BY_TEXT).tolist()


def test_label_certifies_goal_across_runs(run_command, prompted_texts):
    certified_message = "With 95% confidence, at most 10%"

    assert "to resume" in run_command(f"label mail.csv {CLASSES} --columns text --error 10%")
    assert "not yet certified that at most 10%" in run_command("predict mail.csv -o out.csv")
    assert "budget of 15 is exhausted" in run_command("label mail.csv --budget 15")

    assert certified_message in run_command("label mail.csv --budget none")
    assert certified_message in run_command("predict mail.csv -o out.csv")
    assert np.mean(read_csv("out.csv").label != LABELS) <= 0.1
    assert len(set(prompted_texts)) == count_saved_labels() < 100
    assert len(export_oracle_rows(run_command)) == count_saved_labels()

    # A rerun queries nothing. Only the text at which the user quit was prompted twice.
    assert certified_message in run_command("label mail.csv")
    assert certified_message in run_command("report mail.csv")
    assert len(prompted_texts) == count_saved_labels() + 1

    output = run_command("label mail.csv --recall 0,8")
    assert "at least 80% of the rows of the class spam are found" in output
    assert sum(export_oracle_rows(run_command).label == "spam") >= 0.8 * LABELS.count("spam")
    assert "class ham are found" in run_command("label mail.csv --positive HAM --budget 1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--error 0.1 --recall 0.9", "either"),
        ("--error 1", "below 1"),
        ("--positive ham", "that --recall is for"),
        ("--recall 0.9 --positive eggs", "not among the classes"),
    ],
)
def test_label_rejects_invalid_goal(run_command, prompted_texts, options, message):
    with pytest.raises(SystemExit, match=message):
        run_command(f"label mail.csv {CLASSES} {options}")

    assert prompted_texts == []


@pytest.mark.parametrize("options", ["", "--id ID", "--columns Text"])
def test_ask_tell_with_growing_file_and_reformatted_sheets(run_command, options):
    asked_texts = []
    for row_count, round_options in [(150, f"{CLASSES} {options}"), (220, ""), (300, "")]:
        write_csv(MAIL[:row_count].sample(frac=1, random_state=row_count), "mail.csv")
        run_command(f"ask mail.csv -n 20 -o todo.csv {round_options}")
        assert list(read_csv("todo.csv")) == ["id", "text", "label"]
        assert set(read_csv("todo.csv").label) == {""}

        sheet = read_labeled_sheet().sort_values("text")
        asked_texts.extend(sheet.text)
        sheet = sheet.assign(id=sheet.id.astype(int), label=sheet.label.str.upper() + " ")
        sheet = sheet.rename(columns=str.title)
        Path("todo.csv").write_text("Returned sheet\n\n" + sheet.to_csv(index=False, sep=";"))
        assert "Saved 20 new" in run_command("tell mail.csv todo.csv")

    oracle_rows = export_oracle_rows(run_command)
    assert sorted(oracle_rows.text) == sorted(asked_texts)
    assert oracle_rows.label.tolist() == oracle_rows.text.map(LABEL_BY_TEXT).tolist()
    assert read_csv("out.csv")[["id", "text"]].equals(read_csv("mail.csv"))

    report = run_command("report mail.csv")
    assert "wrong on at most" in report
    assert "60 labeled" in report


@pytest.mark.parametrize(
    ("suffix", "write_frame", "read_frame"),
    [
        ("tsv", partial(write_csv, sep="\t"), partial(pd.read_csv, sep="\t")),
        ("xlsx", partial(pd.DataFrame.to_excel, index=False), pd.read_excel),
        ("parquet", pd.DataFrame.to_parquet, pd.read_parquet),
        (
            "jsonl",
            partial(pd.DataFrame.to_json, orient="records", lines=True, date_format="iso"),
            partial(pd.read_json, lines=True),
        ),
    ],
    ids=["tsv", "xlsx", "parquet", "jsonl"],
)
def test_ask_tell_predict_in_other_formats(run_command, suffix, write_frame, read_frame):
    table, labels = make_customer_table(200)
    write_frame(table, f"in.{suffix}")

    run_command(f"ask in.{suffix} --classes keep lose -n 40 -o todo.{suffix}")
    sheet = read_frame(f"todo.{suffix}")
    positions = pd.Index(table.code).get_indexer(sheet.code)
    write_frame(sheet.assign(label=labels[positions]), f"todo.{suffix}")
    run_command(f"tell in.{suffix} todo.{suffix}")
    run_command(f"predict in.{suffix} -o out.{suffix}")

    output = read_frame(f"out.{suffix}")
    pd.testing.assert_frame_equal(output[list(table)], read_frame(f"in.{suffix}"))
    assert list(output)[-3:] == ["label", "source", "confidence"]
    assert (output.source == "oracle").sum() == 40
    assert np.mean(output.label == labels) > 0.85


def test_tell_matches_rows_saved_in_another_locale(run_command):
    german_format = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}
    table, labels = make_customer_table(200)
    write_csv(table, "in.csv")
    run_command("ask in.csv --classes keep lose -n 20 -o todo.csv")
    positions = pd.Index(table.code).get_indexer(read_csv("todo.csv").code)

    write_csv(table.assign(label=labels).iloc[positions], "todo.csv", **german_format)
    run_command("tell in.csv todo.csv")
    write_csv(table[::-1], "in.csv", **german_format)

    oracle_rows = export_oracle_rows(run_command, "in.csv")
    expected = dict(zip(table.code[positions], labels[positions], strict=True))
    assert dict(zip(oracle_rows.code, oracle_rows.label, strict=True)) == expected


def test_pending_rows_are_not_selected_again(run_command, prompted_texts):
    run_command(f"ask mail.csv {CLASSES} -n 20 -o first.csv --columns text")
    assert "20 rows of earlier sheets" in run_command("ask mail.csv -n 20 -o second.csv")
    run_command("label mail.csv --budget 10")
    first_texts = set(read_csv("first.csv").text)
    second_texts = set(read_csv("second.csv").text)
    assert len(first_texts | second_texts | set(prompted_texts)) == 50

    sheet = read_labeled_sheet("first.csv")
    write_csv(sheet.assign(label=sheet.label.where(sheet.index < 10)), "first.csv")
    assert "10 rows have no label" in run_command("tell mail.csv first.csv")
    run_command("ask mail.csv --again -o again.csv")
    assert set(read_csv("again.csv").text) == second_texts

    write_csv(sheet, "first.csv")
    output = run_command("tell mail.csv first.csv")
    assert "Saved 10 new labels from first.csv, and changed 0" in output


def test_tell_applies_corrections_and_skips(run_command):
    run_command(f"ask mail.csv {CLASSES} -n 12 -o todo.csv")
    sheet = read_labeled_sheet()
    write_csv(sheet, "todo.csv")
    run_command("tell mail.csv todo.csv")

    corrected_label = "ham" if sheet.label[0] == "spam" else "spam"
    sheet.loc[0, "label"] = corrected_label
    # A skip does not remove a saved label.
    sheet.loc[1, "label"] = "Skip"
    skipped_row = MAIL[~MAIL.id.isin(sheet.id)][:1].assign(label="skip")
    write_csv(pd.concat([sheet, skipped_row]), "todo.csv")

    assert "changed 1" in run_command("tell mail.csv todo.csv")
    assert export_oracle_rows(run_command).set_index("id").label[sheet.id[0]] == corrected_label
    assert "12 labeled; 1 skipped" in run_command("report mail.csv")


@pytest.mark.parametrize(("options", "orphaned_count"), [("", 2), ("--id id", 1)])
def test_tell_keeps_labels_of_edited_and_deleted_rows(run_command, options, orphaned_count):
    run_command(f"ask mail.csv {CLASSES} -n 15 -o todo.csv {options}")
    sheet = read_labeled_sheet()
    write_csv(sheet, "todo.csv")
    edited_mail = MAIL[MAIL.id != sheet.id[0]].replace(sheet.text[1], "another text")
    write_csv(edited_mail.assign(notes="new"), "mail.csv")

    assert "Saved 15 new" in run_command("tell mail.csv todo.csv")
    assert set(export_oracle_rows(run_command).id) == set(sheet.id[orphaned_count:])

    write_csv(MAIL, "mail.csv")
    assert set(export_oracle_rows(run_command).id) == set(sheet.id)


def edit_fourth_row(sheet, **cells):
    edited_sheet = sheet.copy()
    for column, value in cells.items():
        edited_sheet.loc[3, column] = value
    return edited_sheet


def append_conflicting_row(sheet):
    return pd.concat([sheet, sheet[:1].assign(label="skip")])


@pytest.mark.parametrize(
    ("options", "edit_sheet", "message"),
    [
        ("", partial(edit_fourth_row, label="spma"), "line 5: the label 'spma'"),
        ("", partial(edit_fourth_row, text="x", id="y"), "line 5: no row"),
        ("", append_conflicting_row, "line 12: line 2 is the same row"),
        ("", lambda sheet: sheet.drop(columns="label"), "no column 'label'"),
        ("", lambda sheet: sheet[["label"]], "none of the columns"),
        ("--id id", lambda sheet: sheet.assign(id=np.roll(sheet.id, 1)), "line 2: its id"),
    ],
)
def test_tell_saves_nothing_from_invalid_sheet(run_command, options, edit_sheet, message):
    run_command(f"ask mail.csv {CLASSES} -n 10 -o todo.csv {options}")
    write_csv(edit_sheet(read_labeled_sheet()), "todo.csv")

    with pytest.raises(SystemExit, match=message):
        run_command("tell mail.csv todo.csv")

    assert count_saved_labels() == 0


def test_tell_distinguishes_ids_with_leading_zeros_by_content(run_command):
    write_csv(MAIL.assign(id=["7", "007", *MAIL.id[2:] + "x"]), "mail.csv")

    write_csv(pd.DataFrame({"id": [7], "text": TEXTS[1], "label": "spam"}), "todo.csv")
    run_command(f"tell mail.csv todo.csv {CLASSES} --id id")
    assert export_oracle_rows(run_command).id.tolist() == ["007"]

    write_csv(pd.DataFrame({"id": [7], "label": "ham"}), "todo.csv")
    with pytest.raises(SystemExit, match="line 2: this could be line 2 or line 3"):
        run_command("tell mail.csv todo.csv")


def test_labels_persist_when_options_change(run_command):
    run_command(f"ask mail.csv {CLASSES} -n 15 -o todo.csv")
    sheet = read_labeled_sheet()
    write_csv(sheet, "todo.csv")
    run_command("tell mail.csv todo.csv")

    for options in ("--columns text", "--id id", "--columns text id", "--classes spam ham other"):
        assert "15 labeled" in run_command(f"report mail.csv {options}")

    write_csv(MAIL.assign(id=MAIL.id.astype(int), text=MAIL.text + "!"), "mail.csv")
    assert set(export_oracle_rows(run_command).id.astype(int)) == set(sheet.id.astype(int))


@pytest.mark.parametrize(
    ("known_column", "options"), [("label", ""), ("My decision", ""), ("done", "--known done")]
)
def test_known_labels_are_used_and_not_queried(run_command, known_column, options):
    table = MAIL.assign(text=MAIL.text.mask(MAIL.index % 9 == 0, ""), source="web")
    table[known_column] = [label.title() for label in LABELS[:100]] + [""] * 200
    write_csv(table, "mail.csv")

    run_command(f"ask mail.csv {CLASSES} -n 20 -o todo.csv {options}")
    run_command("predict mail.csv -o out.csv")

    assert read_csv("todo.csv").id.astype(int).min() >= 100
    original = read_csv("mail.csv")
    output = read_csv("out.csv")
    assert output[list(table)][:100].equals(original[:100])
    assert output[["id", "text", "source"]].equals(original[["id", "text", "source"]])
    assert output.skactive_source.tolist() == ["oracle"] * 100 + ["model"] * 200
    assert np.mean(output.label.str.lower() == LABELS) > 0.9


def test_predictions_are_not_imported_as_labels(run_command):
    write_csv(MAIL.assign(label=LABELS[:30] + [""] * 270), "mail.csv")
    run_command(f"predict mail.csv {CLASSES} -o out.csv")

    assert "Saved 0 new" in run_command("tell mail.csv out.csv")
    assert "30 labeled" in run_command(f"report out.csv {CLASSES}")

    run_command("ask out.csv -n 10 -o todo.csv")
    write_csv(read_labeled_sheet(), "todo.csv")
    assert "Saved 10 new" in run_command("tell out.csv todo.csv")


def test_output_does_not_overwrite_user_data(run_command):
    run_command(f"ask mail.csv {CLASSES} -n 12 -o todo.csv")
    for sheet in (read_csv("todo.csv"), read_labeled_sheet()):
        write_csv(sheet, "todo.csv")
        with pytest.raises(SystemExit, match="todo.csv exists"):
            run_command("ask mail.csv -o todo.csv")

    write_csv(read_labeled_sheet().assign(remark="mine"), "todo.csv")
    run_command("tell mail.csv todo.csv")

    # An unmodified output may be overwritten.
    run_command("predict mail.csv -o out.csv")
    run_command("predict mail.csv -o out.csv")

    write_csv(read_csv("out.csv").assign(remark="mine"), "out.csv")
    expected_contents = {path: path.read_bytes() for path in Path().glob("*.csv")}
    for file_name in ("out.csv", "todo.csv", "mail.csv"):
        with pytest.raises(SystemExit, match="exists"):
            run_command(f"predict mail.csv -o {file_name}")
    assert {path: path.read_bytes() for path in Path().glob("*.csv")} == expected_contents


def test_messages_escape_control_characters(run_command, monkeypatch):
    texts = [f"\x1b[31m red \x9b {text}" for text in TEXTS[:40]]
    write_csv(pd.DataFrame({"id": range(40), "\x1b[2Jtext": texts}), "odd.csv")
    answers = iter("12" * 6)
    monkeypatch.setattr("builtins.input", lambda prompt: next(answers))

    output = run_command(f"label odd.csv {CLASSES} --budget 12")
    output += run_command("report odd.csv")
    with pytest.raises(SystemExit) as exit_info:
        run_command("report odd.csv --id other")

    assert "red" in output
    assert set(output + str(exit_info.value)).isdisjoint({"\x1b", "\x9b"})


def test_report_reads_format_1_store(run_command):
    load_dump("store_format_1.sql", "mail.labels.db")
    records = [(compute_key(text), f'"{LABEL_BY_TEXT[text]}"') for text in TEXTS[:20]]
    with closing(sqlite3.connect("mail.labels.db")) as connection, connection:
        connection.execute("DELETE FROM labels")
        connection.execute("DELETE FROM tasks")
        connection.execute("""INSERT INTO tasks VALUES ('', 1, '["ham", "spam"]')""")
        connection.executemany(
            "INSERT INTO labels (task, key, label, audit_only) VALUES ('', ?, ?, 0)", records
        )

    with pytest.raises(SystemExit, match="--columns"):
        run_command("report mail.csv")
    assert "20 labeled" in run_command("report mail.csv --columns text")


@pytest.mark.parametrize(
    ("frame", "command_line", "message"),
    [
        (MAIL, "ask mail.csv -o todo.csv", "--classes"),
        (MAIL, "ask mail.csv -o todo.csv --classes a A", "different classes"),
        (MAIL, f"ask other.csv -o todo.csv {CLASSES}", "other.csv"),
        (MAIL, f"ask mail.csv -o todo.doc {CLASSES}", "must end in"),
        (
            MAIL,
            f"ask mail.csv -o todo.csv {CLASSES} --columns body",
            "no column 'body'.*'id', 'text'",
        ),
        (MAIL, f"predict mail.csv -o out.csv {CLASSES}", "no labels"),
        (MAIL, f"label mail.csv {CLASSES} --labeler json:nothing", "no function"),
        (
            MAIL.replace("0005", "0004"),
            f"label mail.csv {CLASSES} --id id",
            "line 7: the id '0004' is also on line 6",
        ),
        (
            MAIL.replace("0005", ""),
            f"label mail.csv {CLASSES} --id id",
            "line 7: the row has no 'id'",
        ),
        (
            MAIL.assign(label=["ham", "hm"] + [""] * 298),
            f"label mail.csv {CLASSES}",
            "line 3: the label 'hm'",
        ),
        (
            MAIL.assign(other=["ham"] + [""] * 299),
            f"label mail.csv {CLASSES}",
            "'other' may hold known labels",
        ),
    ],
)
def test_error_message_names_cause(run_command, frame, command_line, message):
    write_csv(frame, "mail.csv")

    with pytest.raises(SystemExit, match=message):
        run_command(command_line)


def test_module_runs_as_subprocess():
    command = [sys.executable, "-m", "skactive", "label", "mail.csv", *CLASSES.split()]

    result = subprocess.run(
        command, input="1\n2\nu\n1\n", capture_output=True, text=True, check=True
    )

    assert "2 labeled" in result.stdout
    assert result.stderr == ""
