"""`python -m dspdh_ros`, which is how torchrun starts `dspdh train`."""

import sys

from dspdh_ros.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
