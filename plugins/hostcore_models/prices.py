"""Context windows and prices from genai-prices, where an endpoint gives none."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from typing import Any

from hostcore import Model, Price

from .endpoints import Endpoint


def _family(name: str) -> str:
    return re.split(r"[^a-z]", name.lower(), maxsplit=1)[0]


def _base(price: Any) -> float | None:
    """The first tier's, where the price rises with the prompt's length."""
    return None if price is None else float(getattr(price, "base", price))


def completed(endpoint: Endpoint, models: list[Model]) -> list[Model]:
    """Slow to import, so it runs on a thread when a list is collected, and never at listing."""
    is_hosted = endpoint.provider.prices or endpoint.url.startswith("https:")
    if not is_hosted or all(model.context_window and model.price for model in models):
        return models
    from genai_prices.data_snapshot import get_snapshot

    vendors = get_snapshot().providers
    at_url = next((v for v in vendors if re.match(v.api_pattern, endpoint.url + "/")), None)
    vendor = at_url or next((v for v in vendors if v.id == endpoint.provider.prices), None)
    if vendor is None:
        return models
    # Behind a gateway, a loose pattern must not claim a model of some other maker.
    families = None if at_url else {_family(known.id) for known in vendor.models}
    now = datetime.now(UTC)

    def complete(model: Model) -> Model:
        if (model.context_window and model.price) or (
            families and _family(model.id) not in families
        ):
            return model
        if (known := vendor.find_model(model.id, all_providers=vendors)) is None:
            return model
        prices = known.get_prices(now)
        price = Price(_base(prices.input_mtok), _base(prices.output_mtok))
        return model._replace(
            context_window=model.context_window or known.context_window,
            price=model.price or (None if price == Price() else price),
        )

    return list(map(complete, models))
