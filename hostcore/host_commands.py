"""The commands that the host has without any plugin, with their lines in `--help`."""

__all__ = ["HOST_COMMANDS"]

HOST_COMMANDS = {"plugins": "List, switch, write and check plugins."}
