"""The meaning of MSCCL XML and of Plait's JSON, as the commands see it."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import plait
import pytest
from ranks import command

FIXTURES = Path(__file__).parents[1] / "formats" / "files"
PAIR = (FIXTURES / "pair.xml").read_text()
LAYER = (FIXTURES / "layer.json").read_text()


def edited(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


def kinds(text, **options):
    report = plait.verify(plait.parse_schedule(text, **options))
    return {finding.kind for finding in report.findings}


def step(kind, source="i0", destination="o0", count=1, after=(-1, -1), flag=0):
    return (
        f'<step s="0" type="{kind}" srcbuf="{source[0]}" srcoff="{source[1:]}" '
        f'dstbuf="{destination[0]}" dstoff="{destination[1:]}" cnt="{count}" '
        f'depid="{after[0]}" deps="{after[1]}" hasdep="{flag}"/>\n'
    )


def one_gpu(*blocks, coll="allreduce", chunks=1):
    body = "".join(
        f'<tb id="{i}" send="-1" recv="-1" chan="0">\n{"".join(steps)}</tb>'
        for i, steps in enumerate(blocks)
    )
    return (
        f'<algo proto="LL" nchunksperloop="{chunks}" ngpus="1" coll="{coll}" inplace="0">\n'
        f'<gpu id="0" s_chunks="4">{body}</gpu></algo>'
    )


def reversed_attributes(text):
    def reverse(tag):
        return " " + " ".join(reversed(re.findall(r'\w+="[^"]*"', tag.group())))

    return re.sub(r'( \w+="[^"]*")+', reverse, text)


SAVED_FORMS = {
    "as written": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR alone": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "declaration": lambda text: '<?xml version="1.0" encoding="utf-8"?>' + text,
    "comments": lambda text: "<!-- {a} -->" + text.replace("</tb>", "<!-- <step/> --></tb>"),
    "single quotes": lambda text: text.replace('"', "'"),
    "attribute order": reversed_attributes,
    "tabs": lambda text: text.replace("  ", "\t"),
    "text after the root": lambda text: text + "Rank 0 chunk 1 is incorrect",
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_files_as_people_save_them_give_the_same_verdict(form):
    save = SAVED_FORMS[form]
    assert kinds(save(PAIR)) == set()
    racy = edited(PAIR, 'depid="0" deps="0"', 'depid="-1" deps="-1"')
    (finding,) = plait.verify(plait.parse_schedule(save(racy))).findings
    assert finding.kind == "race"
    assert finding.message.startswith("in place, ")
    assert {(note.line, note.rank, note.queue, note.step) for note in finding.notes} == {
        (5, 0, 0, 0),
        (9, 0, 1, 1),
    }


def test_json_as_people_save_it():
    resorted = json.dumps(json.loads(LAYER), sort_keys=True, indent="\t")
    for text in ["\ufeff" + LAYER, LAYER.replace("\n", "\r\n"), "// a < b\n" + LAYER, resorted]:
        assert kinds(text) == set()
    wrong = edited(LAYER, ', "epilogue": true', "")
    assert plait.verify(plait.parse_schedule(wrong)).findings[0].notes[0].line == 11


def test_a_stored_file_of_version_1_keeps_its_meaning():
    goal = {"chunks_per_block": 4, "root": 1, "hosts": [5, 5], "team": 2, "gather_inner": False}
    goal |= {"in_place": True, "uniform": True, "shared_arrays": True}
    built = plait.Schedule("reduce", 2, name="every key", fifo_depth=3, **goal)
    x = built.input(0)
    staged = built.add_scratch(0, x[:3])[:2]
    built.queue(0).copy(x[1:3], [staged, plait.message(1, 2, channel=7)]).signal(9)
    built.queue(0, 1).matmul([x[0], x[3]], built.output(0)[:2])
    terms = [plait.message(0, 2, channel=7), staged]
    built.queue(1).wait(0, 9).reduce(terms, built.output(1)[2:], epilogue=True)

    expected = json.loads(built.to_json())
    expected["ranks"][0]["scratch"] = [["input", 0], ["partial", 1], ["output", 2]]
    expected["usage"] = {"either_placement": True, "message_bytes": 1024}
    expected["usage"] |= {"min_bytes": 16, "max_bytes": 1 << 33}
    assert json.loads(plait.load_schedule(FIXTURES / "version_1.json").to_json()) == expected


def test_a_wait_ends_at_the_next_flagged_step():
    reader = [step("cpy", "s1", after=(0, 0))]
    assert not kinds(one_gpu([step("cpy", "i0", "s0"), step("cpy", "s0", "s1", flag=1)], reader))
    early = [step("cpy", "i0", "s0", flag=1), step("cpy", "s0", "s1", flag=1)]
    assert kinds(one_gpu(early, reader)) == {"race"}
    with pytest.warns(match="line 5: depid and deps name no step"):
        assert kinds(one_gpu([step("cpy", "i0", "s1")], reader)) == {"deadlock"}


def test_steps_are_numbered_as_the_runtimes_number_them():
    # The nop has no dependency, so the steps after it are 0 and 1.
    writer = [step("nop"), step("cpy", "i0", "s0", flag=1), step("cpy", "s0", "s1", flag=1)]
    assert not kinds(one_gpu(writer, [step("cpy", "s1", after=(0, 1))]))


def test_fused_reductions_take_the_last_count():
    steps = [step("re", "s0", count=1), step("re", "s2", count=2)]
    with pytest.warns(match="line 3: the runtimes fuse"):
        schedule = plait.parse_schedule(one_gpu(steps, coll="custom", chunks=2))
    tasks = json.loads(schedule.to_json())["ranks"][0]["queues"][0]
    assert [task["to"] for task in tasks] == [[["output", 0, 2]]] * 2


def test_runtime_limits_are_warnings():
    with pytest.warns(match="steps in a tb is 65; the limit is 64 in Azure's MSCCL, 64 in RCCL"):
        assert not kinds(one_gpu([step("cpy")] * 65))


def test_options_say_what_a_custom_file_computes():
    custom = edited(PAIR, '"allreduce"', '"custom"')
    assert not kinds(custom, collective="all_reduce")
    with pytest.warns(match="line 9: off the root, o is checked as apart from i"):
        assert not kinds(custom, collective="reduce", root=1)
    assert "wrong_result" in kinds(custom, collective="all_to_all")
    with pytest.raises(plait.Error, match="--root"):
        kinds(custom, collective="reduce")
    with pytest.raises(plait.Error, match="states all_reduce, not all_gather"):
        kinds(PAIR, collective="all_gather")


@pytest.mark.parametrize(
    ("text", "old", "new", "error"),
    [
        (PAIR, "</tb>", "</bt>", "line 6: broken XML"),
        (PAIR, 'type="s"', 'type="ra"', "line 5: type is 'ra', which is none of s, r, "),
        (PAIR, ' cnt="2"', "", "line 5: <step> lacks the attribute cnt"),
        (PAIR, 'cnt="2"', 'cnt="2.0"', "line 5: cnt is '2.0', which is not an integer"),
        (PAIR, 'cnt="2"', 'cnt="2" cnt="1"', "line 5: <step> has the attribute 'cnt' twice"),
        (PAIR, 'gpu id="1"', 'gpu id="0"', "line 12: a second <gpu> has id 0"),
        (PAIR, 'ngpus="2"', 'ngpus="3"', "line 2: ngpus is 3, but there are 2"),
        (PAIR, 'ngpus="2"', 'ngpus="99999999999"', "line 2: ngpus .* limits of 1 to 16384"),
        (PAIR, 'loop="2"', 'loop="16000000"', "line 2: .* limit of 16777216 chunks"),
        (PAIR, 's_chunks="2"', 's_chunks="2000000000"', "line 3: s_chunks .* limits"),
        (PAIR, 'cnt="2"', 'cnt="2000000000"', "line 5: .* chunks in all operands"),
        (PAIR, "</tb>", "<a>" * 99 + "</a>" * 99 + "</tb>", "line 6: .* levels of nesting"),
        (PAIR, PAIR, "\n", "line 1: the file is empty"),
        (PAIR, PAIR, "ring,4", "line 1: this is neither"),
        (LAYER, '"version": 1', '"version": 2', "line 1: the file has version 2"),
        (LAYER, '"signal": 0}', '"signal": 0,}', "line 6: syntax error"),
        (LAYER, '"signal": 0}', '"signal": 1e999}', "line 6: number overflow"),
        (LAYER, '"signal": 0}', '"signal": 0, "x": 1}', "line 6: unknown key 'x'"),
        (LAYER, '"signal": 0}', '"signal": 0, "signal": 1}', "line 6: signal is given twice"),
        (LAYER, '"signal": 0}', '"signal": "0"}', "line 6: expected an integer in signal"),
        (LAYER, '"signal": 0}', '"signal": 4294967296}', "line 6: 4294967296 is too large"),
        (LAYER, '"signal": 0}', '"signal": ' + "[" * 99, "line 6: .* levels of nesting"),
        (LAYER, '"ranks": 2', '"ranks": 20000', "line 2: .* 1 to 16384 ranks"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_gets_its_line_and_cause(text, old, new, error):
    with pytest.raises(plait.Error, match=error):
        plait.parse_schedule(edited(text, old, new))


def test_exit_codes_and_json_lines(tmp_path):
    good = FIXTURES / "pair.xml"
    bad = tmp_path / 'a "bad" one.xml'
    bad.write_text(edited(PAIR, 'type="rrc"', 'type="r"'))
    assert command("verify", good, FIXTURES / "layer.json").returncode == 0
    text = command("verify", bad)
    assert text.returncode == 1
    assert f"{bad}:9: rank 0, queue 1, step 1: scratch[0:2] -> output[0:2]" in text.stdout

    result = command("verify", "--json", good, tmp_path / "absent.xml", bad, tmp_path)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 2
    assert [line["ok"] for line in lines] == [True, False, False, False]
    assert "No such file" in lines[1]["error"]
    assert (lines[2]["file"], lines[2]["findings"][0]["kind"]) == (str(bad), "wrong_result")
    assert "Is a directory" in lines[3]["error"]


def test_the_size_of_a_message_decides_where_a_deadlock_starts(tmp_path):
    """Both ranks send three chunks before they receive, and a FIFO holds two messages."""
    gpus = "".join(
        f'<gpu id="{rank}" s_chunks="0"><tb id="0" send="{1 - rank}" recv="{1 - rank}" chan="0">'
        f"{step('s', count=3)}{step('rrc', count=3)}</tb></gpu>"
        for rank in range(2)
    )
    path = tmp_path / "swap.xml"
    path.write_text(
        '<algo proto="Simple" nchunksperloop="3" ngpus="2" coll="allreduce" inplace="0" '
        f'outofplace="1" maxBytes="{2 << 20}">{gpus}</algo>'
    )
    result = command("verify", path)
    assert result.returncode == 0
    assert "warning: it would deadlock in calls above 3 MiB, but allows only 2 MiB" in result.stdout
    result = command("verify", path, "--message-bytes", 512 << 10)
    assert result.returncode == 1
    assert "deadlock: in calls above 768 KiB" in result.stdout


def test_off_the_root_the_output_is_room_to_work_in():
    custom = edited(edited(PAIR, '"allreduce"', '"custom"'), 'inplace="1"', 'inplace="0"')
    assert not kinds(custom, collective="reduce", root=1)
    overrun = edited(custom, 's_chunks="2"', 's_chunks="1"')
    assert kinds(overrun, collective="reduce", root=1) == {"malformed"}


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.xml", "wb") as file:
        file.truncate(1 << 36)
    with pytest.raises(plait.Error, match="past the limit of 512 MiB"):
        plait.load_schedule(tmp_path / "huge.xml")


@pytest.mark.parametrize("name", ["ring.json", "ring.xml"])
def test_the_schedule_command_writes_what_verify_reads(tmp_path, name):
    path = tmp_path / name
    written = command("schedule", "all_reduce", "--algorithm", "ring", "--ranks", 4, "-o", path)
    assert written.returncode == 0, written.stderr
    assert command("verify", path).stdout == f"{path}: ok (all_reduce, 4 ranks, out of place)\n"
    if name.endswith("xml"):
        types = re.findall(r'type="(\w+)"', path.read_text())
        assert types == ["s", "rrs", "rrs", "rrcs", "rcs", "rcs", "r"] * 4


def test_the_schedule_command_names_what_it_cannot_do():
    assert "ring" in command("schedule", "all_reduce", "-n", 4).stderr
    assert "has no built-in algorithm" in command("schedule", "custom", "-n", 4).stderr
    layer = command("schedule", "linear_all_reduce", "-n", 2, "-a", "one_shot", "--format", "xml")
    assert (layer.returncode, layer.stdout) == (2, "")
    assert "MSCCL XML cannot hold linear_all_reduce" in layer.stderr


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def tasks(self, style):
        return {
            attributes["id"]
            for tag, attributes in self.elements
            if tag == "rect" and "id" in attributes and style in attributes["class"].split()
        }


def test_the_trace_marks_findings_and_keeps_names_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = '</title><script>alert("&amp;")</script>'
    schedule = plait.Schedule("custom", 2, name=name)
    for rank in range(2):
        queue = schedule.queue(rank).copy(schedule.input(rank), schedule.output(rank))
        queue.recv(schedule.output(rank), 1 - rank).send(schedule.input(rank), 1 - rank)
    (tmp_path / "stuck.json").write_text(schedule.to_json())
    assert "deadlock" in command("trace", "stuck.json").stdout

    page = Page((tmp_path / "stuck.json.html").read_text())
    assert name in page.text
    assert not any(tag in ("script", "link") or "src" in rest for tag, rest in page.elements)
    assert page.tasks("fault") == page.tasks("stuck") == {"t1", "t4"}
    assert json.loads(plait.Trace(schedule).chrome_json())["otherData"]["schedule"] == name
    assert plait.parse_schedule(plait.Schedule("custom", 1, name=name).to_msccl_xml()).name == name


def test_the_trace_of_a_ring_follows_the_textbook():
    ring = plait.make_schedule("all_reduce", 4, "ring")
    machine = {"network_latency": 1e-3, "network_bandwidth": 1e6, "memory_bandwidth": 1e30}
    trace = plait.Trace(ring, bytes=8000, hosts=4, **machine)
    assert trace.seconds == pytest.approx(2 * 3 * (1e-3 + 2000 / 1e6))

    events = json.loads(trace.chrome_json())["traceEvents"]
    tasks = [event for event in events if event["ph"] == "X"]
    assert len(tasks) == 4 * 7
    assert max(task["ts"] + task["dur"] for task in tasks) == pytest.approx(trace.seconds * 1e6)
    assert sum(event["ph"] == "f" for event in events) == 4 * 6
    page = Page(trace.html())
    assert len(page.tasks("critical")) == sum(task["args"]["critical"] for task in tasks) >= 7
    assert sum("arrow" in rest.get("class", "") for _, rest in page.elements) == 4 * 6
    with pytest.raises(plait.Error, match="a bandwidth must be positive"):
        plait.Trace(ring, bandwidth=0)
