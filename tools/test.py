"""Set everything up and run the tests: python tools/test.py [--pure | --quick] [pytest options]

--pure runs the tests of the layers with no I/O, and takes seconds.
--quick leaves out real engines, agents, databases and browsers, recordings, and slow tests.
"""

import os
import sys

from environment import enter

TIERS = {
    "--pure": ["-m", "pure", "--disable-plugin-autoload", "-p", "asyncio", "-p", "timeout"],
    # A real engine takes every core for itself, so only this run is shared out.
    "--quick": ["-m", "quick", "--numprocesses=2", "--dist=worksteal"],
}

# Many tests start the command. Where Python is told to write no bytecode, each would compile it.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
options = [option for given in sys.argv[1:] for option in TIERS.get(given, [given])]
enter("dev", "-m", "pytest", *options)
