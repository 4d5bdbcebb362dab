import sys

from reward_managers.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
