"""Secrets that settings name, fetched from a command, a file, the keyring or a plugin."""
