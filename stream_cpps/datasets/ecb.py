"""The real prices that come with the package."""

from pathlib import Path


def sample_path() -> Path:
    """Return the file of the European Central Bank's daily rates for twelve currencies."""
    package = Path(__file__).parents[1]
    installed = package / "replay_data"  # a wheel includes the directory in the package
    return (installed if installed.exists() else package.parent / "replay_data") / "ecb_daily.csv"
