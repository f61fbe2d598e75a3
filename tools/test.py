"""Set everything up and run the tests: python tools/test.py [--quick] [pytest options]

--quick leaves out real engines, agents, databases and browsers, and the tests marked slow.
"""

import compileall
import sys

from environment import ROOT, enter

# Many tests start the command. Where Python is told to write no bytecode, each would compile it.
compileall.compile_dir(ROOT / "src", quiet=2)
# A real engine takes every core for itself, so only the quick run is shared out.
workers = ["--numprocesses=2", "--dist=worksteal"] if "--quick" in sys.argv else []
enter("dev", "-m", "pytest", *workers, *sys.argv[1:])
