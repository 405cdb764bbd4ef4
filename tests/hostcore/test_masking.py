"""Finding the credentials in a command line or a URL."""

import pytest

from hostcore.masking import masked, scrubbed, secrets_in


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


@pytest.mark.parametrize(
    "settings",
    [
        {"command": "mysql -u root -pSesame1 db"},
        {"command": "curl -u bob:Sesame1 http://x"},
        {"args": ["-c", "psql --password 'open Sesame1' db"]},
        {"secrets": {"github": "Sesame1"}, "api_keys": ["Sesame1"], "db_passwords": ["Sesame1"]},
        dict.fromkeys(("dbpass", "passcode", "signing_key", "encryptionKey"), "Sesame1"),
    ],
)
def test_settings_are_shown_without_a_password(settings):
    assert "Sesame1" not in str(scrubbed(settings))


def test_an_ordinary_command_line_is_shown_whole():
    command = "mkdir -p out; docker run -p8080:80 -u 1000:1000 x --max-tokens 9 --token ${T}"
    assert scrubbed(command) == command
