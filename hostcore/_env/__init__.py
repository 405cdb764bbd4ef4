"""The Env: opening it, what plugins add to it, its locks and lists, and the path of a use."""
