"""The validator that profiles, manifests and tuning results share."""

import pytest

from coopdsl.support import records
from coopdsl.support.records import Field, RecordError, validate_record

SCHEMA = frozendict(
    name=Field(records.STRING),
    count=Field(records.INTEGER.allow_null(), 4),
    sizes=Field(records.LIST.require_items(records.make_choice_type((8, 16))), records.OMITTED),
    choices=Field(records.TOML_TABLE.require_items(records.INTEGER), records.OMITTED),
)


def test_defaults_are_filled_in_and_omitted_keys_stay_absent():
    assert validate_record({"name": "a"}, SCHEMA, "a record") == {"name": "a", "count": 4}
    record = {"name": "a", "count": None, "extra": 1}
    assert validate_record(record, SCHEMA, "a record", allows_unknown_keys=True) == {"name": "a", "count": None}


@pytest.mark.parametrize(
    ("record", "key", "message"),
    [
        ([], "", "a record must be a JSON object"),
        ({}, "name", "a record needs `name`, as a string"),
        ({"nmae": "a"}, "nmae", "unknown key `nmae` in a record"),
        ({"name": None}, "name", "`name` must be a string; got null"),
        ({"count": True}, "count", "`count` must be an integer or null; got true"),
        ({"sizes": [8, [16]]}, "sizes", "`sizes[1]` must be one of 8, 16; got [16]"),
        ({"choices": {"unroll": "2"}}, "unroll", "`choices.unroll` must be an integer; got '2'"),
    ],
)
def test_an_error_names_the_key_and_the_expected_type(record, key, message):
    with pytest.raises(RecordError) as caught:
        validate_record(record, SCHEMA, "a record")
    assert (caught.value.key, str(caught.value)) == (key, message)
