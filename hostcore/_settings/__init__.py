"""The store of layered settings."""
