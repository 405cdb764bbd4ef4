"""A wrong setting of the probe's is worded without its pattern."""

import pytest

from hostcore import SettingsError


async def test_a_url_without_a_scheme_is_told_what_it_lacks(env):
    with pytest.raises(SettingsError, match="is neither empty nor a URL that starts with http"):
        env.settings_store.set("environment.network_url", "localhost")
