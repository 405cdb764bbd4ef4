"""What a plugin's commands are made with."""

from ._commands import (
    CatalogGroup,
    Number,
    before_exit,
    data_command,
    env_command,
    open_env,
    open_settings,
    project_folder,
    read_policy,
    verbose_option,
)
from ._output import Listing, Output, broken, json_text, shortened, style, waiting, width_of

__all__ = [
    "CatalogGroup", "Listing", "Number", "Output", "before_exit", "broken", "data_command",
    "env_command", "json_text", "open_env", "open_settings", "project_folder", "read_policy",
    "shortened", "style", "verbose_option", "waiting", "width_of",
]  # fmt: skip
