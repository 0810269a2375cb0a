"""The warning of a column that only rises, on the first rows of a cycle."""


def test_an_hour_of_day_is_not_said_to_only_rise_and_a_row_number_is(read):
    found = read("h,row,label\n" + "".join(f"{6 + row / 20},{row},{row % 2}\n" for row in range(200)))
    [rising] = found.table.notes
    assert rising.startswith("column 'row' only rises")
