import asyncio

import pytest

from hostcore import tool
from support.plugins import plugin


@pytest.fixture
def kit():
    @tool(safe=True)
    async def add(a: int, b: int = 1) -> int:
        """Add two numbers."""
        return a + b

    @tool(safe=True)
    async def fail(text: str) -> str:
        """Raise an error that quotes its argument."""
        raise ValueError(f"Bad: {text}")

    @tool(safe=True)
    async def echo(text: str, password: str = "") -> str:
        """Give the text back."""
        return text

    @tool
    async def wait() -> None:
        """Never end."""
        await asyncio.Event().wait()

    return [plugin(tools=[add, fail, echo, wait])]
