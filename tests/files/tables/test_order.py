"""The order, partitions and offsets of the records that a table gives."""

import pytest
from confluent_kafka import murmur2

from driftwake.files.tables.table import Table
from driftwake.records import Feature, Label

HOUR = 3_600_000
ORDERS = """\
id,at,customer,x
a,2024-01-01 00:00,ann,1
b,2024-01-01 02:00,bob,2
c,2024-01-01 04:00,ann,3
"""


def test_with_no_delay_each_label_follows_its_row_and_an_empty_cell_sends_none(read):
    assert read("x,label\n1,a\n2,\n3,b\n").order == "F0 L0 F1 F2 L2"


def test_row_t_comes_after_the_labels_up_to_t_minus_1_minus_the_delay(read):
    found = read("x,label\n" + "1,a\n" * 2500, label_delay=1200)
    learned = 0
    for _, record in found.routed:
        if isinstance(record, Label):
            assert (record.id, record.timestamp) == (str(learned), learned + 1200)
            learned += 1
        else:
            assert learned == max(int(record.id) - 1200, 0)
    assert (learned, found.table.last_timestamp) == (2500, 2499 + 1200)


def test_a_delay_is_a_duration_where_rows_have_times(read):
    assert read(ORDERS, id="id", time="at", label="customer", label_delay="2h").order == "Fa Fb La Fc Lb Lc"


def test_the_key_picks_the_partition_and_offsets_count_in_each(read):
    found = read("user,label\n" + "".join(f"u{n % 7},a\n" for n in range(50)), partitions=3, key="user")
    assert all(partition == murmur2(f"u{int(one.id) % 7}".encode(), 3) for partition, one in found.routed)
    for kind in Feature, Label:
        for wanted in range(3):
            offsets = [one.offset for partition, one in found.routed if partition == wanted and isinstance(one, kind)]
            assert offsets == list(range(len(offsets)))


def test_a_row_with_no_id_or_time_is_rejected_in_its_place(read):
    found = read(ORDERS.replace("b,2024-01-01 02:00", "b,soon") + ",2024-01-02,bob,4\n", id="id", time="at")
    assert (found.order, found.reasons) == ("Fa R La Fc Lc R", ["bad_time", "missing_id"])


def test_a_time_before_1970_or_after_the_year_9999_is_rejected(read):
    found = read(
        "at,x,label\n0,1,a\n1,1,a\n-1,2,a\n253402300799998,3,a\n2,1,a\n3e14,4,a\n", time="at", time_format="ms"
    )
    assert [one.timestamp for one in found.only(Feature)] == [0, 1, 2, 253402300799998]
    assert found.reasons == ["bad_time", "bad_time"]


def test_a_column_can_say_when_each_label_became_known(read):
    content = "at,known,x,label\n2024-01-01,2024-01-05,1,a\n2024-01-02,2024-01-02,2,b\n2024-01-03,,3,\n"
    found = read(content, time="at", label_time="known")
    assert (found.order, found.table.kinds) == ("F0 F1 L1 F2 L0", {"x": "number"})


def test_a_second_table_is_joined_by_id_and_time_and_takes_the_key_of_its_row(read):
    labels = "id,at,verdict\nc,2024-01-01 03:00,early\na,2024-01-01 02:00,tied\nz,2024-01-01 09:00,orphan\n"
    found = read(ORDERS, labels=labels, time="at", key="customer")
    assert found.order == "Fa Fb La Lc Fc Lz"
    assert [(label.label, label.key) for label in found.only(Label)] == [
        ("tied", b"ann"),
        ("early", b"ann"),
        ("orphan", b"z"),
    ]


def test_labels_with_no_times_follow_their_own_rows_whatever_their_order(read):
    found = read(ORDERS, labels="id,label\nc,3\na,1\n", time="at", label_delay="3h")
    assert found.order == "Fa Fb La Fc Lc"
    assert found.only(Label)[0].timestamp - found.only(Feature)[0].timestamp == 3 * HOUR


def test_two_long_tables_give_the_stream_of_the_one_that_they_were_split_from(read):
    rows = range(2500)
    whole = read("id,x,label\n" + "".join(f"r{n},{n},{n % 3}\n" for n in rows), id="id", label_delay=7, partitions=2)
    labels = "id,label\n" + "".join(f"r{n},{n % 3}\n" for n in reversed(rows))
    split = read("id,x\n" + "".join(f"r{n},{n}\n" for n in rows), labels=labels, label_delay=7, partitions=2)
    assert split.routed == whole.routed


def test_a_label_column_left_among_the_features_is_not_one_of_them(read):
    assert read("id,x,verdict\na,1,yes\n", labels="id,verdict\na,yes\n").table.kinds == {"x": "number"}


@pytest.mark.parametrize("settings", [{"label_delay": 2500}, {"label_delay": 900_000, "time": "at"}])
def test_labels_that_are_read_in_a_second_pass_are_the_same_records(read, monkeypatch, settings):
    def row(number):
        at, label = 1_700_000_000 + number * 7 % 1300, "" if 2000 <= number < 3000 else "ab"[number % 2]
        return f"{at},{number},{label}\n" if number % 97 else "a,row,with,too,much\n"

    content = "at,x,label\n" + "".join(map(row, range(1, 5500)))
    queued = read(content, partitions=3, **settings)
    monkeypatch.setattr("driftwake.files.tables.stream._MOST_QUEUED_LABELS", 10)
    passes, fetch_again = [], Table._fetch_again
    monkeypatch.setattr(Table, "_fetch_again", lambda table: passes.append(2) or fetch_again(table))
    assert read(content, partitions=3, **settings).routed == queued.routed
    assert passes == [2] and len(queued.labels) > 4000 and queued.reasons
