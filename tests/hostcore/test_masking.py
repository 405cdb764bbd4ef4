"""Finding the credentials in a command line or a URL."""

import pytest

from hostcore.masking import masked, secrets_in


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["--authtoken", "sesame"], "--authtoken ***"),
        (["--api-keys=sesame"], "--api-keys=***"),
        (["--db_key", "sesame"], "--db_key ***"),
        (["--max-tokens", "4096", "--key-file", "k"], "--max-tokens 4096 --key-file k"),
        (["dbpasswd=sesame"], "dbpasswd=***"),
        (["X-Anything: aB3dE5fG7hJ9k"], "X-Anything: ***"),
        (["https://host/aB3dE5fG7hJ9k/mcp"], "https://host/***/mcp"),
        (["https://host/mcp?key=sesame&db=main"], "https://host/mcp?key=***&db=main"),
        (["https://token:sesame@host/mcp"], "https://***@host/mcp"),
        (['{"apiKey": "open sesame", "n": 1}'], '{"apiKey": "***", "n": 1}'),
        (["run token=one; next password=two x"], "run token=***; next password=*** x"),
    ],
)
def test_only_the_credential_is_masked(words, shown):
    assert masked(" ".join(words), secrets_in(*words, to_line_end=False), "***") == shown


def test_by_default_the_rest_of_the_line_counts_too():
    assert secrets_in("my password: open sesame") == {"open", "open sesame"}
