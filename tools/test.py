"""Set everything up and run the tests: python tools/test.py [pytest options]"""

import sys

from environment import enter

enter("dev", "-m", "pytest", *sys.argv[1:])
