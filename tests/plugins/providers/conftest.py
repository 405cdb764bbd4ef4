from support.clouds import cloud  # noqa: F401
from support.vendors import serve  # noqa: F401
