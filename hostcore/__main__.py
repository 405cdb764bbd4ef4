"""Where the `hostcore` program starts."""

import gc
import sys

from hostcore import __version__


def main() -> None:
    if sys.argv[1:] == ["--version"]:  # Without importing what every other command needs.
        return print(f"hostcore {__version__}")
    # Start-up makes many objects and no garbage, and neither does exit need to look for any.
    gc.set_threshold(100_000)
    try:
        from hostcore.cli._main import main as run

        run()
    except KeyboardInterrupt:
        raise SystemExit(1) from None
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
