"""Skills and plugin folders, installed from a git repository or a local folder."""
