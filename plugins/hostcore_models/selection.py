"""From a selector to the endpoint and model that it names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hostcore import EndpointError, NotFoundError
from hostcore.text import did_you_mean
from hostcore.tree import format_key

from .endpoints import Endpoint
from .shelf import Shelf

if TYPE_CHECKING:
    from .catalog import Catalog

_LIST_THEM = "`hostcore models` lists them."


def select(catalog: Catalog, selector: str | None) -> tuple[Endpoint, str]:
    selector = catalog.env.settings.get("model") if selector is None else selector
    if selector is None:
        raise NotFoundError(
            f"No model is chosen. Run `hostcore config set model ENDPOINT/MODEL`; {_LIST_THEM}"
        )
    if not isinstance(selector, str):
        raise TypeError(f"A model is named by text, as endpoint/model, not by {selector!r}.")
    name, _, model = selector.partition("/")
    shelf = catalog.shelves.get(name)
    if shelf:
        shelf.denials.enforce(model)
    if shelf is None or not shelf.is_visible:
        catalog.env.policy.enforce("model", selector)
        raise _no_endpoint(catalog, name, selector)
    model = model or _default_model(catalog, shelf)
    pair = f"{name}/{model}"
    shelf.denials.enforce(model)
    if problem := shelf.endpoint.problem:
        raise EndpointError(f"{name}: {problem.message}", problem.kind)
    if pair not in shelf.records and (shelf.listing.models or shelf.endpoint.written_models):
        public = [other for other, record in shelf.records.items() if not record.secret]
        raise NotFoundError(
            f"The endpoint {name!r} has no model {model!r}.{did_you_mean(pair, public)} If it is "
            "new, run `hostcore models --refresh`, or add it to "
            f"{format_key(('providers', name, 'models'))}."
        )
    return shelf.endpoint, model


def _default_model(catalog: Catalog, shelf: Shelf) -> str:
    """For an endpoint named alone: the model last used there, or its only one."""
    records, times = shelf.records, catalog.usage.times
    if used := records.keys() & times.keys():
        return records[max(used, key=times.__getitem__)].model
    public = [record for record in records.values() if not record.secret]
    if len(public) == 1:
        return public[0].model
    example = public[0].name if public else f"{shelf.endpoint.name}/MODEL"
    raise NotFoundError(f"Name one of the endpoint's models, as in {example!r}. {_LIST_THEM}")


def _no_endpoint(catalog: Catalog, name: str, selector: str) -> NotFoundError:
    models = catalog.models()
    same_id = [record.name for record in models.values() if record.model == selector]
    near = (
        (f" Did you mean {' or '.join(map(repr, same_id[:3]))}?" if same_id else "")
        or did_you_mean(name, catalog.endpoints())
        or did_you_mean(selector, models)
    )
    return NotFoundError(
        f"There is no endpoint {name!r}.{near} A model is named endpoint/model; {_LIST_THEM}"
    )
