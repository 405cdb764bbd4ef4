"""The work for many endpoints grows with their number, and no faster."""

from hostcore import Model, ModelProtocol, Provider


async def test_an_answer_or_a_connection_resolves_only_its_own_endpoint(sandbox):
    class Canned(ModelProtocol):
        async def models(self, api):
            return [Model("m")]

    resolved = []
    provider = Provider("box", Canned, read_url=lambda url: resolved.append(url) or url)
    entry = {"provider": "box", "url": "http://127.0.0.1:1", "auth": "key"}
    settings = {"providers": {f"e{number}": entry for number in range(200)}}
    async with sandbox.open(providers=[provider], settings=settings) as env:
        await env.models_ready()
        assert len([env.connection(name, remember=False) for name in env.models()]) == 200
    assert len(resolved) < 20 * 200
