"""Set everything up and play the demo: python tools/demo.py [--help]"""

import sys

from environment import enter

enter("demo", "-m", "tools.demo_conversation", *sys.argv[1:])
