"""Validation: what a schema takes, and how a refusal reads."""

import pytest

from hostcore import HostcoreError, schemas


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"multipleOf": 0.1}, 0.3),
        ({"multipleOf": 0.01}, 19.99),
        ({"multipleOf": 0.5}, 10**400),
        ({"type": ("string", "null"), "enum": ("fast", "safe")}, "safe"),
        ({"pattern": r"^\p{L}+$"}, "é"),
        ({"patternProperties": {r"^\p{L}+$": {"type": "string"}}}, {"a": "x"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_it_takes(schema, value):
    assert schemas.validator(schema).is_valid(value)


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        ({"multipleOf": 0.1}, 0.35, "it is not a multiple of 0.1"),
        ({"const": 10}, 1, "it is not 10"),
        ({"enum": [True, None]}, "sesame", "it is not one of [true, null]"),
        ({"minLength": 40}, "sesame", "it is shorter than 40 characters"),
        ({"maxItems": 2}, [1, 2, 3], "it has more than 2 entries"),
        ({"prefixItems": [{}], "items": False}, [1, "sesame"], "it has too many items"),
        ({"pattern": "^a"}, "sesame", "it does not match '^a'"),
        ({"$ref": "#"}, 1, "a $ref in its JSON Schema leads outside it, nowhere or in a circle"),
    ],
)
def test_a_refusal_names_the_limit_and_not_the_value(schema, value, message):
    assert [f.message for f in schemas.validator(schema, mask="it").iter_errors(value)] == [message]


def test_a_mistyped_pattern_is_the_schemas_fault():
    with pytest.raises(HostcoreError, match="is not a 'regex'"):
        schemas.validator({"pattern": "^([a-z]+$"})
