from fsei_core.tracking.activity import (
    MAX_EVENT_COUNT,
    MAX_UNKNOWN_ROW_COUNT,
    ActivityTable,
    RowKind,
    format_cells,
    format_event,
)


def make_table(*verdicts):
    table = ActivityTable()
    for verdict in verdicts:
        table.add_verdict(verdict)
    return table


def make_known(name, **entries):
    return {"emitter_id": name, "known": True, "confidence": 0.95, "time": 10.0} | entries


def make_unknown(**entries):
    return {"emitter_id": "unknown", "known": False, "confidence": 0.1, "reason": "no_match", "time": 10.0} | entries


def get_counts(table):
    return [(row.kind, row.name, row.burst_count) for row in table.get_rows()]


def test_rows_are_emitters_then_clusters_then_reasons():
    clustered = [make_unknown(cluster_id=f"unknown-{number}") for number in (10, 9, 9)]
    table = make_table(make_unknown(), *clustered, make_known("shed", snr_db=12.34, time="1970-01-01T00:01:00.500Z"))
    cells = [format_cells(row) for row in table.get_rows()]
    assert [row[:2] for row in cells] == [
        ("shed", "1"),
        ("unknown-9", "2"),
        ("unknown-10", "1"),
        ("unknown (no_match)", "1"),
    ]
    assert cells[0][3:] == ("0.95", "12.3", "–", "–")
    assert table.get_rows()[0].last_seen_time == 60.5


def test_readings_follow_the_owner_of_the_id_and_ignore_a_spoof():
    table = make_table(
        make_known("shed", claimed_id="x/1", claimed_emitter="shed", decoded={"humidity": 40}),
        make_known("roof", claimed_id="x/2", claimed_emitter="roof", decoded={"humidity": 50}),
        make_unknown(claimed_id="x/1", claimed_emitter="shed", decoded={"model": "x", "humidity": 41}),
        make_known("roof", claimed_id="x/1", decoded={"humidity": 99}),
    )
    table.add_event({"event": "spoof_suspected", "emitter_id": "shed", "claimed_id": "x/1", "suspect": "roof"})
    table.add_event({"event": "id_changed", "emitter_id": "shed", "claimed_id": "x/7", "previous_id": "x/1"})
    cells = [format_cells(row)[5:] for row in table.get_rows()]
    assert cells == [("x/2", "humidity 50"), ("x/7", "humidity 41"), ("–", "–")]


def test_an_emitter_replaces_its_cluster_even_if_the_event_arrives_early():
    table = make_table(make_unknown(cluster_id="unknown-3"))
    table.add_event({"event": "new_emitter", "emitter_id": "shed", "cluster_id": "unknown-3", "time": 11.0})
    table.add_verdict(make_unknown(cluster_id="unknown-3", time=11.0))
    assert get_counts(table) == [(RowKind.EMITTER, "shed", 2)]


def test_a_row_is_renamed_only_when_the_new_name_appears():
    table = make_table(make_known("a"))
    table.expect_rename("a", "b")
    assert get_counts(table) == [(RowKind.EMITTER, "a", 1)]
    table.add_verdict(make_known("b"))
    assert get_counts(table) == [(RowKind.EMITTER, "b", 2)]


def test_old_clusters_and_events_are_discarded_but_not_emitters():
    table = make_table(make_known("shed"))
    for index in range(1000):
        table.add_verdict(make_unknown(cluster_id=f"unknown-{index}"))
        table.add_event({"event": "spoof_suspected", "emitter_id": str(index)})
    rows = table.get_rows()
    events = table.get_events()
    assert (len(rows), rows[0].name, rows[-1].name) == (1 + MAX_UNKNOWN_ROW_COUNT, "shed", "unknown-999")
    assert (len(events), events[-1]["emitter_id"]) == (MAX_EVENT_COUNT, "999")


def test_control_characters_are_escaped():
    text = "a\x1b[2J\n\u202eé"
    line = format_event({"event": "id_changed", "emitter_id": "shed", "claimed_id": text, "previous_id": "x/1"})
    assert line.partition(" ")[2] == r"id_changed: shed, ID a\x1b[2J\n\u202eé, previously x/1"
    (row,) = make_table(make_known(text, claimed_id=text, decoded={text: text})).get_rows()
    assert "".join(format_cells(row)).isprintable()
