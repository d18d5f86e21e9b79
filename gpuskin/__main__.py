"""``python -m gpuskin``."""

from gpuskin.cli import main

if __name__ == "__main__":
    main()
