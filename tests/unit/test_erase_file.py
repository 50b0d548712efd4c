"""The ids that `erase --file` reads, and whom it takes them for."""

import pytest

from streamrec.datasets.ids import listed_readers, whom_to_erase
from streamrec.errors import UserError


@pytest.fixture
def listed(tmp_path):
    def read(text):
        (tmp_path / "ids.csv").write_bytes(text.encode())
        return {each.written: each.user_id for each in listed_readers(tmp_path / "ids.csv")}

    return read


@pytest.mark.parametrize(
    "text",
    [
        "10045\nauth0|ana",
        '\ufeffUser ID;\r\n"10,045";\r\n;\r\n auth0|ana \r\n',
        "Erasures, March\n\nuser_id\n10045.0\nNULL\n(null)\nauth0|ana\nuser_id\n1.0045e+04",
    ],
)
def test_a_spreadsheets_spelling_names_the_same_readers(listed, text):
    assert whom_to_erase(listed(text), {"10045"}) == ["10045", "auth0|ana"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("7\n1.23457E+15", "line 2: '1.23457E.15' has lost digits"),
        ("7,ana", "several columns"),
        ('"7\n8"', "open quote"),
    ],
)
def test_a_line_that_may_name_another_reader_is_refused(listed, text, cause):
    with pytest.raises(UserError, match=cause):
        listed(text)


def test_an_id_that_really_ends_in_point_zero_is_not_taken_for_its_number(listed):
    ids = listed("10045.0")
    assert whom_to_erase(ids, {"10045.0"}) == ["10045.0"]
    assert whom_to_erase(ids, set()) == ["10045"]
    assert whom_to_erase(listed("nan\nNULL"), {"nan"}) == ["nan"]
    with pytest.raises(UserError, match="both readers"):
        whom_to_erase(ids, {"10045", "10045.0"})
