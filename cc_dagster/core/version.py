__version__ = "0.4.0"

# Releases are installed from their commits. A package of this name in a registry is not ours.
_COMMITS = {"0.1.0": "152eee4", "0.2.0": "6f6d5e4", "0.3.0": "d259202"}


def release_name(version: str) -> str:
    """A release as users must know it to install it, such as "cc-dagster 0.3.0 (commit d259202)"."""
    commit = f" (commit {_COMMITS[version]})" if version in _COMMITS else ""
    return f"cc-dagster {version}{commit}"
