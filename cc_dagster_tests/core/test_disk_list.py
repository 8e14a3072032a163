import pytest

from cc_dagster.core.disk_list import DiskList, in_groups


@pytest.mark.parametrize("count", [0, 1, 2000, 4001])
def test_it_reads_like_a_list(count):
    expected = [str(number) for number in range(count)]
    stored = DiskList(expected)
    assert (len(stored), list(stored)) == (count, expected)
    assert list(reversed(stored)) == expected[::-1]
    assert (stored[1990:2010], stored[1::1500]) == (expected[1990:2010], expected[1::1500])
    with pytest.raises(IndexError):
        stored[count]


def test_groups_come_whole_and_in_order():
    assert list(in_groups(["b1", "b2", "a1", "b3"], lambda item: item[0])) == [["a1"], ["b1", "b2", "b3"]]
