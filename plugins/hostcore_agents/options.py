"""An agent's prompt, output type and model settings, checked and in pydantic-ai's terms."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_ai import (
    BinaryContent,
    ModelMessage,
    ModelSettings,
    NativeOutput,
    PromptedOutput,
    StructuredDict,
    TextOutput,
    ToolOutput,
    UserError,
    UserPromptPart,
)
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel

from hostcore import AgentError, PolicyError
from hostcore.files import decode
from hostcore.masking import known
from hostcore.text import did_you_mean, one_line
from hostcore.tree import plain
from hostcore_hookspecs.api.subsets import sendable

from .connections import pair_name

if TYPE_CHECKING:
    from hostcore import Connection, Env, File
    from hostcore_hookspecs.api.agents import RunPrompt

# Fields of vendors' requests that choose the model, its instructions or its tools, which are
# policy's to govern. Without case or underscores, as some servers read them.
_GOVERNED = (
    *("model", "models", "fallbacks", "preset", "messages", "input", "contents", "prompt"),
    *("system", "instructions", "systeminstruction", "cachedcontent", "chattemplate"),
    *("truncateprompttokens", "tools", "functions", "nativetools", "mcpservers"),
)


def user_content(prompt: RunPrompt, connection: Connection) -> str | list[str | BinaryContent]:
    """A prompt as pydantic-ai takes it. A file of text goes as text, which every model reads."""
    given = [prompt] if isinstance(prompt, str) else prompt
    parts = [sendable(p) if isinstance(p, str) else _content(p, connection) for p in given]
    texts = [part for part in parts if isinstance(part, str)]
    return "\n\n".join(texts) if len(texts) == len(parts) else parts


def check_history(messages: Sequence[ModelMessage], connection: Connection) -> None:
    """Raise if a conversation, begun with another model, has a file that this one cannot take."""
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, UserPromptPart) and not isinstance(part.content, str):
            for item in part.content:
                if isinstance(item, BinaryContent):
                    _check_input(item.media_type, connection, ", which this conversation has")


def _check_input(media_type: str, connection: Connection, where: str = "") -> None:
    kind = media_type.partition("/")[0]
    inputs = connection.info.inputs if connection.info else None
    if kind in ("image", "audio") and inputs and kind not in inputs:
        raise AgentError(
            f"{pair_name(connection)} takes no {kind} input{where}. Choose a model whose `inputs` "
            "have it."
        )


def _content(part: File, connection: Connection) -> str | BinaryContent:
    if part.media_type.startswith("text/") or part.media_type.endswith(("/json", "+json")):
        with suppress(UnicodeDecodeError):
            return decode(part.data)
        raise AgentError(f"The {part.media_type} file is not UTF-8 text. Convert it first.")
    _check_input(part.media_type, connection)
    if known().within(part.data.decode(errors="replace")):  # In base64, no masking would see it.
        raise AgentError(
            f"The {part.media_type} file holds one of your credentials, so it was not sent. "
            "Remove that from it."
        )
    return BinaryContent(part.data, media_type=part.media_type)


def output_spec(output_type: Any, model: Model, with_tools: bool) -> Any:
    """The output type for a run. By default the model hands its answer to a tool."""
    if isinstance(output_type, Mapping):
        try:
            output_type = StructuredDict(plain(output_type, ("The schema",)), validate=True)
            TypeAdapter(output_type).json_schema()
        except (UserError, KeyError) as error:
            reason = error if isinstance(error, UserError) else f"it has no definition of {error}."
            raise AgentError(f"The output's JSON Schema cannot be used: {reason}") from None
    modes = ToolOutput, NativeOutput, PromptedOutput, TextOutput
    choices = output_type if isinstance(output_type, Sequence) else [output_type]
    if with_tools or any(choice is str or isinstance(choice, modes) for choice in choices):
        return output_type
    # The server can then hold even a small model to the schema.
    is_native = model.profile.get("supports_json_schema_output")
    return (NativeOutput if is_native else PromptedOutput)(output_type)


def model_settings(
    env: Env, given: Mapping[str, Any], model: Model, connection: Connection
) -> ModelSettings:
    """The settings for a run. pydantic-ai would pass over an unknown name in silence."""
    settings: dict[str, Any] = {}
    # Anthropic needs a cap in each request, and a guess cuts answers.
    if connection.protocol == "anthropic" and connection.info and connection.info.max_output:
        settings["max_tokens"] = connection.info.max_output
    types = _setting_types(model) if given else {}
    for name, value in given.items():
        if name not in types:
            vendors = [each for each in types if each.partition("_")[2] == name]
            hint = f" Did you mean {vendors[0]!r}?" if vendors else did_you_mean(name, types)
            raise AgentError(
                f"{pair_name(connection)} takes no model setting {name!r}."
                f"{hint or ' It takes ' + ', '.join(sorted(types)) + '.'} "
                "A field of the server's own goes in extra_body."
            )
        settings[name] = _typed(name, value, types[name])
        _check_governed(env, name, settings[name])
    return cast(ModelSettings, settings)


def _check_governed(env: Env, name: str, value: Any) -> None:
    """Raise for a setting that would take a request out of policy's sight."""
    if (name, value) == ("openai_transport", "websocket"):
        raise AgentError(
            "Requests on a WebSocket cannot be signed or masked. Leave out 'openai_transport'."
        )
    for field in value if name == "extra_body" else [name.partition("_")[2]]:
        if field.casefold().replace("_", "") in _GOVERNED:
            raise AgentError(
                f"The model setting {name!r} cannot set {field!r}: that would change the "
                "model, its instructions or its tools, out of policy's sight. Leave it out."
            )
    # Each gateway has fields and headers of its own that choose a model, but all of them take text.
    if name in ("extra_body", "extra_headers") and (
        env.policy.allowlists("allow_models") or env.policy.rules("model")
    ):
        for field, content in value.items():
            if _holds_text(content):
                raise PolicyError(
                    f"Policy limits the models, so {name!r} cannot set {field!r} to text, which "
                    "could name another model or server. Leave it out."
                )


def _holds_text(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_holds_text, value.values() if isinstance(value, Mapping) else value))
    return not isinstance(value, int | float | None)


def _setting_types(model: Model) -> dict[str, Any]:
    """The settings that a model takes. pydantic-ai has an `XModelSettings` beside each `XModel`."""
    while isinstance(model, WrapperModel):
        model = model.wrapped
    types = get_type_hints(ModelSettings) | {"extra_body": dict[str, Any]}
    for kind in type(model).__mro__:
        if own := getattr(sys.modules.get(kind.__module__), f"{kind.__name__}Settings", None):
            types = get_type_hints(own) | types
    ignored = set(model.unsupported_settings)
    if not (model.profile.get("supports_thinking") or model.profile.get("thinking_always_enabled")):
        ignored.add("thinking")
    return {name: kind for name, kind in types.items() if name not in ignored}


def _typed(name: str, value: Any, kind: Any) -> Any:
    if kind == list[str] and isinstance(value, str):
        return [value]
    # In a list, since a TypedDict alone takes no config. The vendor judges its unknown keys.
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, extra="allow")
    try:
        return TypeAdapter(list[kind], config=config).validate_python([value])[0]
    except ValidationError as error:
        reason = "; ".join(dict.fromkeys(each["msg"] for each in error.errors()))
        raise AgentError(f"The model setting {name!r} is wrong. {one_line(reason)}.") from None
