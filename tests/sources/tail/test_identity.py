"""What the daemon makes of files that are moved, copied, rewritten and sent again."""

import gzip
import itertools
import os
import shutil
import subprocess

import pytest

from streamer.job import CsvJob, TracesJob
from streamer.sources.tail.identity import Evidence, Match, Relation, Verdict, Whereabouts, judge
from tests.runners.daemon.driving import append, at, backdate, daemon, ids, line
from tests.running import read_jsonl, rejected

pytestmark = pytest.mark.anyio
CSV, LOG, HEADER = "logs/t.csv", "logs/app.log", "id,name,n\n"


def rows(*numbers):
    return "".join(f"{n},name {n},{n * 10}\n" for n in numbers)


def lines(*numbers):
    return "".join(line(f"{n:04}", n) for n in numbers)


def written():
    return [(row["_table"], int(row["id"])) for row in read_jsonl("out.jsonl")]


def numbers():
    return sorted(int(record["id"]) for record in read_jsonl("out.jsonl"))


each_kind = pytest.mark.parametrize(
    ("kind", "path", "header", "records"),
    [(CsvJob, CSV, HEADER, rows), (TracesJob, LOG, "", lines)],
    ids=["csv", "log"],
)


async def settle(running):
    for _ in range(3):
        await running.catch_up(31)


def test_the_rules_hold_for_all_evidence():
    for parts in itertools.product(Match, Relation, Whereabouts, *[(False, True)] * 8):
        verdict = judge(evidence := Evidence(*parts))
        is_unrelated = evidence.relation is Relation.NONE and not (evidence.is_log and evidence.has_times)
        is_later = (
            evidence.is_finished and not evidence.is_log and evidence.relation is not Relation.SAME_FILE
        )
        if evidence.match is Match.OTHER or is_unrelated or is_later:
            assert verdict is Verdict.NEW
        elif evidence.match is Match.PREFIX:
            assert verdict in (Verdict.WAIT, Verdict.COPY)
        elif evidence.match is Match.CONTINUES and evidence.whereabouts is Whereabouts.MISSING:
            assert verdict is Verdict.CONTINUE


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize("leave", [os.unlink, lambda path: os.rename(path, "done.csv")])
@pytest.mark.parametrize("first", [(), (1,)])
async def test_another_csv_with_the_same_first_rows_is_new(first, leave, is_stopped):
    def turn():
        leave("logs/jan.csv")
        append("logs/feb.csv", HEADER, rows(1, 2))

    append("logs/jan.csv", HEADER, rows(*first))
    async with daemon(CsvJob) as running:
        await settle(running)
        if not is_stopped:
            turn()
            await settle(running)
    if is_stopped:
        turn()
    async with daemon(CsvJob) as running:
        await settle(running)
    assert written() == [("jan", n) for n in first] + [("feb", 1), ("feb", 2)]


@pytest.mark.parametrize(("seconds", "expected"), [(5, [1, 2]), (31, [1, 1, 2])])
async def test_a_csv_that_has_been_gone_for_a_while_is_finished(seconds, expected):
    append(CSV, HEADER, rows(1))
    async with daemon(CsvJob) as running:
        await running.catch_up()
        os.unlink(CSV)
        await running.catch_up(seconds)
    append(CSV, HEADER, rows(1, 2))
    async with daemon(CsvJob) as running:
        await settle(running)
    assert numbers() == expected


@pytest.mark.parametrize("seconds", [5, 3000])
async def test_an_upload_that_breaks_off_and_is_sent_again(seconds):
    append(CSV, HEADER, rows(1, 2), "3,Cy,12")
    async with daemon(CsvJob) as running:
        await running.catch_up(2)
        os.unlink(CSV)
        await running.catch_up(seconds)
        await running.catch_up(seconds)
        append(CSV, HEADER, rows(1, 2), "3,Cy,123456\n")
        await settle(running)
    assert [row["n"] for row in read_jsonl("out.jsonl")] == ["10", "20", "123456"]
    assert rejected("line", "text") == [(4, "3,Cy,12")]


@pytest.mark.parametrize("is_removed", [False, True])
async def test_a_header_and_one_row_with_no_line_end(is_removed):
    append(CSV, HEADER, rows(1).strip())
    async with daemon(CsvJob) as running:
        await settle(running)
        assert written() == []
        if is_removed:
            os.unlink(CSV)
        await running.catch_up(5 if is_removed else 600)
        await running.catch_up(5)
    assert (written(), rejected()) == ([("t", 1)], [])


async def test_the_rest_of_a_row_that_was_written_is_rejected():
    append(CSV, HEADER, rows(1), "2,Bo,12")
    async with daemon(CsvJob) as running:
        await running.catch_up(601)
        append(CSV, "34\n", rows(3))
        await settle(running)
    assert (numbers(), rejected("line", "text")) == ([1, 2, 3], [(3, "34")])


@pytest.mark.parametrize("header", ["", HEADER])
@pytest.mark.parametrize("seconds", [0, 3000])
async def test_rows_after_copytruncate(header, seconds):
    append(CSV, HEADER, rows(1, 2))
    async with daemon(CsvJob) as running:
        for turn in (1, 2):
            await running.catch_up()
            shutil.copy(CSV, f"{CSV}.{turn}")
            await running.catch_up(seconds)
            os.truncate(CSV, 0)
            await running.catch_up(seconds)
            await running.catch_up(seconds)
            append(CSV, header, rows(turn * 10, turn * 10 + 1))
        await settle(running)
    assert (written(), rejected()) == ([("t", n) for n in (1, 2, 10, 11, 20, 21)], [])


@pytest.mark.parametrize("is_there_at_first", [False, True])
async def test_a_byte_that_does_not_decode_costs_one_row(is_there_at_first):
    append(CSV, HEADER, rows(1, 2))
    async with daemon(CsvJob) as running:
        if not is_there_at_first:
            await running.catch_up()
        append(CSV, b'3,"two\nlin\xe9s",30\n', rows(4))
        await settle(running)
    assert (numbers(), rejected("line", "text")) == ([1, 2, 4], [(4, '3,"two\nlin\\xe9s",30')])


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize("how", ["moved", "switched"])
async def test_a_quiet_log_that_leaves_the_inputs_is_read_on(how, is_stopped):
    def turn():
        if how == "moved":
            os.renames("releases/1/app.log", old := "releases/old/app.log")
        else:
            old = "releases/1/app.log"
            os.mkdir("releases/2")
            os.symlink("releases/2", "next")
            os.rename("next", "current")
        append(old, lines(2))
        append("current/app.log", lines(3))

    append("releases/1/app.log", lines(1))
    append("releases/1/.keep")
    os.symlink("releases/1", "current")
    async with daemon(input="current") as running:
        await running.catch_up(700)
        if not is_stopped:
            turn()
            await settle(running)
    if is_stopped:
        turn()
    async with daemon(input="current") as running:
        await settle(running)
    assert (numbers(), rejected()) == ([1, 2, 3], [])


async def test_from_end_with_an_archive_that_is_growing():
    packed = gzip.compress(lines(*range(100, 900)).encode())
    append("logs/old.gz", packed[:100])
    async with daemon(from_="end") as running:
        for stop in range(100, 140):
            append("logs/old.gz", packed[stop : stop + 1])
            await running.round(1)
            if stop < 102:
                append(f"logs/{stop % 2}.log", lines(stop % 2))
        assert numbers() == [0, 1]
        append("logs/old.gz", packed[140:])
        await settle(running)
    assert numbers() == [0, 1]


@each_kind
async def test_jobs_that_share_state_follow_only_their_own_inputs(kind, path, header, records, capfd):
    async def output(folder, seconds):
        async with daemon(kind, input=folder, output="-", state=None) as running:
            for _ in range(3):
                await running.catch_up(seconds)
        return [
            int(record.split('"id":"')[1].split('"')[0]) for record in capfd.readouterr().out.splitlines()
        ]

    append(f"a/{path}", header, records(1))
    append(f"b/{path}", header, records(2))
    first = await output("a", 0)
    append(f"a/{path}", records(3))
    assert await output("b", 700) == [2]
    assert sorted(first + await output("a", 700)) == [1, 3]


async def test_open_traces_outlive_a_change_of_keys():
    span = '{{"{}":"t","span_id":"{}","parent_id":{},"service":"s","start":"2026-01-01T00:00:00Z","end":"2026-01-01T00:00:01Z"}}\n'
    append(LOG, span.format("trace_id", "a", "null"))
    async with daemon(format="jsonl") as running:
        await running.catch_up()
    append(LOG, span.format("req", "b", '"a"'))
    async with daemon(format="jsonl", field="trace=req") as running:
        await settle(running)
    assert [len(trace["root"]["calls"]) for trace in read_jsonl("out.jsonl")] == [1]


@each_kind
@pytest.mark.parametrize("suffix", [".1", "~", ".bak"])
async def test_a_copy_whose_original_lives_on_is_not_read(kind, path, header, records, suffix):
    append(path, header, records(1, 2))
    async with daemon(kind, include="*") as running:
        for number in (3, 4):
            await running.catch_up()
            shutil.copy(path, path + suffix)
            append(path, records(number))
            await settle(running)
        os.unlink(path)
        for _ in range(3):
            await running.catch_up(700)
    assert (numbers(), rejected()) == ([1, 2, 3, 4], [])


@each_kind
async def test_a_file_that_is_slowly_rewritten_with_more(kind, path, header, records):
    append(path, header, records(*range(500)))
    data = header + records(*range(600))
    async with daemon(kind) as running:
        await running.catch_up()
        os.truncate(path, 0)
        for start in range(0, len(data), step := len(data) // 9):
            append(path, data[start : start + step])
            await running.catch_up(100)
        await settle(running)
    assert (numbers(), rejected()) == (list(range(600)), [])


@each_kind
async def test_a_file_that_is_rewritten_just_after_it_was_copied(kind, path, header, records):
    append(path, header, records(1, 2, 3))
    async with daemon(kind) as running:
        await running.catch_up()
        shutil.copy(path, f"{path}.1")
        await running.catch_up(2)
        os.truncate(path, 0)
        append(path, header, records(1, 2))
        await running.catch_up(2)
        append(path, records(3, 4))
        await settle(running)
    assert (numbers(), rejected()) == ([1, 2, 3, 4], [])


@each_kind
@pytest.mark.parametrize("suffix", [".1", ".bak"])
@pytest.mark.parametrize("age_of_copy", [0, 2, 40])
@pytest.mark.parametrize("has_header_yet", [False, True])
async def test_a_copied_file_that_is_seen_empty_while_it_is_rewritten(
    kind, path, header, records, suffix, age_of_copy, has_header_yet
):
    append(path, header, records(1, 2, 3))
    async with daemon(kind) as running:
        await running.catch_up()
        shutil.copy(path, path + suffix)
        if age_of_copy:
            await running.catch_up(age_of_copy)
            await running.catch_up(age_of_copy)
        os.truncate(path, 0)
        append(path, header if has_header_yet else "")
        await running.catch_up(2)
        append(path, "" if has_header_yet else header, records(1, 2, 3, 4))
        await settle(running)
    assert (numbers(), rejected()) == ([1, 2, 3, 4], [])


@pytest.mark.parametrize("later", [(), (4,)])
@pytest.mark.parametrize("unread", [(), (3,)])
async def test_a_csv_that_starts_with_the_same_row_after_copytruncate_is_new(unread, later):
    append(CSV, HEADER, rows(1, 2))
    async with daemon(CsvJob) as running:
        await running.catch_up()
        append(CSV, rows(*unread))
        shutil.copy(CSV, f"{CSV}.1")
        os.truncate(CSV, 0)
        append(CSV, HEADER, rows(1))
        await running.catch_up(2)
        append(CSV, rows(*later))
        await settle(running)
        assert running.status.bytes_lost == 0
    assert (numbers(), rejected()) == ([1, 1, 2, *unread, *later], [])


@each_kind
@pytest.mark.parametrize("count", [4, 2000])
@pytest.mark.parametrize("edit", ["{}s/0/00/", "{}s/0/7/", "{}d", "$s/0/00/", "in place", ".bak"])
async def test_an_edit_is_reported_and_repeats_nothing(kind, path, header, records, edit, count, caplog):
    append(path, header, records(*range(1, count + 1)))
    async with daemon(kind) as running:
        await running.catch_up()
        if edit == "in place":
            with open(path, "r+b") as file:
                file.seek((data := file.read()).index(b"0", len(data) // 2))
                file.write(b"7")
        elif edit == ".bak":
            subprocess.run(["sed", "-i.bak", "2s/0/00/", path], check=True)
        else:
            subprocess.run(["sed", "-i", edit.format(count // 2 + 1), path], check=True)
        append(path, records(count + 1))
        await settle(running)
    assert (numbers(), rejected()) == (list(range(1, count + 2)), [])
    assert caplog.text.count("has changed in lines that were already read") == 1
    assert ("--if-exists update" in caplog.text) == (kind is CsvJob)


@each_kind
@pytest.mark.parametrize("leaves_mount_point", [False, True])
async def test_a_folder_that_is_away_for_days(kind, path, header, records, leaves_mount_point):
    append(path, header, records(1))
    async with daemon(kind) as running:
        await running.catch_up()
    shutil.copytree("logs", "elsewhere")
    os.mkdir("empty")
    shutil.rmtree("logs")
    if leaves_mount_point:
        os.rename("empty", "logs")
    async with daemon(kind) as running:
        for _ in range(4):
            await running.catch_up(86_400)
        os.rename("elsewhere", "logs")
        append(path, records(2))
        await settle(running)
    assert (numbers(), rejected()) == ([1, 2], [])


async def test_logs_that_share_only_a_banner_are_both_read():
    append("logs/a.log", "starting\n")
    async with daemon(format="lines") as running:
        await running.catch_up()
        append("logs/b.log", "starting\n", line("t"))
        await settle(running)
    assert (ids(), sorted(rejected("source"))) == (["t"], [("logs/a.log",), ("logs/b.log",)])


async def test_a_file_that_never_had_its_last_line_end_is_not_finished():
    append(CSV, HEADER, rows(1), "2,Bo,12")
    async with daemon(CsvJob) as running:
        await settle(running)
        os.unlink(CSV)
        await settle(running)
        append(CSV, HEADER, rows(1), "2,Bo,1234\n", rows(3))
        await settle(running)
    assert (numbers(), rejected("text")) == ([1, 2, 3], [("34",)])


BANNER = "".join(f"  {'/_' * 20} banner {n}\n" for n in range(30))
STACK = "shop.Timeout: no reply\n" + "".join(f"\tat shop.Cart.step{n}(Cart.java:{n})\n" for n in range(200))


def events(*numbers, token="secret"):
    return "".join(f"{at(n)} INFO trace_id={n:08} paid with token={token}\n" for n in numbers)


@pytest.mark.parametrize("banner", [BANNER[:400] + "\n", BANNER, BANNER * 5], ids=["short", "long", "longer"])
async def test_a_log_that_starts_anew_with_the_same_banner_is_read_as_it_grows(banner):
    append(LOG, banner, events(*range(1, 200)))
    async with daemon() as running:
        await running.catch_up()
        for first in (200, 210):
            os.truncate(LOG, 0)
            append(LOG, banner)
            for number in range(first, first + 10):
                await running.catch_up(1)
                append(LOG, events(number))
            await running.catch_up(1)
        await settle(running)
    assert (numbers(), rejected()) == (list(range(1, 220)), [])


@pytest.mark.parametrize("is_in_place", [False, True])
@pytest.mark.parametrize("count", [20, 30])
async def test_a_new_log_that_ends_in_the_same_stack_trace_is_new(count, is_in_place):
    append(LOG, BANNER, events(*range(1, 21)), STACK)
    async with daemon() as running:
        await settle(running)
        os.truncate(LOG, 0) if is_in_place else os.unlink(LOG)
        append(LOG, BANNER, events(*range(21, 21 + count)), STACK)
        await settle(running)
    assert (numbers(), rejected()) == (list(range(1, 21 + count)), [])


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize("ending", ["", STACK], ids=["plain", "stack"])
@pytest.mark.parametrize(
    "script", ["s/token=.*/token=***/", "s/paid/settled/; 40,45d", "s/$/ (checked)/; /banner/d"]
)
async def test_an_edit_of_every_line_repeats_nothing(script, ending, is_stopped):
    def edit():
        subprocess.run(["sed", "-i", script, LOG], check=True)
        append(LOG, events(301))

    append(LOG, BANNER, events(*range(1, 301)), ending)
    async with daemon() as running:
        await settle(running)
        if not is_stopped:
            edit()
            await settle(running)
    if is_stopped:
        edit()
    async with daemon() as running:
        await settle(running)
    assert (numbers(), rejected()) == (list(range(1, 302)), [])


async def test_a_new_log_with_the_same_times_and_other_ids_is_new():
    append(LOG, "".join(line(f"{n:04}") for n in range(20)))
    async with daemon() as running:
        await settle(running)
        os.unlink(LOG)
        append(LOG, "".join(line(f"{n:04}") for n in range(20, 40)))
        await settle(running)
    assert numbers() == list(range(40))


async def test_identical_lines_within_a_file_are_all_kept():
    append(LOG, events(1) * 20)
    async with daemon() as running:
        await running.catch_up()
        subprocess.run(["sed", "-i", "s/secret/-/", LOG], check=True)
        append(LOG, events(1) * 3)
        await settle(running)
    assert [len(tree["root"]["events"]) for tree in read_jsonl("out.jsonl")] == [23]


@pytest.mark.parametrize("options", ["", "dateext", "compress"])
async def test_logrotate_with_an_extension_keeps_the_table(options):
    if not shutil.which("logrotate"):
        pytest.skip("logrotate is not installed")
    append(CSV, HEADER, rows(1))
    async with daemon(CsvJob) as running:
        await settle(running)
        os.unlink(CSV)
        await settle(running)
    append(CSV, HEADER, rows(2))
    append("rotate.conf", f"{os.path.abspath(CSV)} {{\n rotate 5\n extension .csv\n {options}\n}}\n")
    subprocess.run(["logrotate", "--force", "--state", "rotate.state", "rotate.conf"], check=True)
    [rotated] = os.listdir("logs")
    backdate(f"logs/{rotated}")
    append(CSV, HEADER, rows(3))
    async with daemon(CsvJob) as running:
        await settle(running)
    assert sorted(written()) == [("t", 1), ("t", 2), ("t", 3)]
