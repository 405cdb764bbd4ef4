"""Checking the `Prompt` records that plugins declare."""

from __future__ import annotations

from pathlib import Path

from hostcore import PluginError, Prompt, PromptArgument


def checked(prompt: Prompt | Path) -> Prompt | Path:
    """A bad record fails its plugin, and not every listing."""
    if not isinstance(prompt, Prompt):
        return prompt
    if not all(isinstance(text, str) for text in prompt[:3]):
        raise PluginError(
            f"The prompt {prompt.name!r} needs text as its name, description and body."
        )
    if type(prompt.arguments) not in (list, tuple) or not all(map(_is_argument, prompt.arguments)):
        raise PluginError(
            f"The prompt {prompt.name!r} needs a list of names or PromptArguments, with text as "
            "their defaults, as its arguments."
        )
    arguments = (PromptArgument(a) if isinstance(a, str) else a for a in prompt.arguments)
    return prompt._replace(arguments=tuple(arguments))


def _is_argument(argument: object) -> bool:
    if isinstance(argument, PromptArgument):
        return _is_argument(argument.name) and isinstance(argument.default, str | None)
    return isinstance(argument, str) and bool(argument)
