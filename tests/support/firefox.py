"""The system's Firefox under Selenium, kept on loopback. Playwright drives only its own build."""

import shutil
from contextlib import contextmanager

from selenium import webdriver

from tests.support.markers import require_marker
from tests.support.needs import missing
from tests.support.programs import geckodriver

QUIET = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
}


@contextmanager
def firefox():
    require_marker("Firefox", "browser")
    found = next(filter(None, map(shutil.which, ("firefox-esr", "firefox"))), None)
    if found is None:
        missing("Firefox is not on PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = found, True
    options.add_argument("--headless")
    options.set_capability("unhandledPromptBehavior", "accept")
    for name, value in QUIET.items():
        options.set_preference(name, value)
    # Given both programs, Selenium downloads nothing and reports nothing.
    service = webdriver.FirefoxService(executable_path=str(geckodriver()))
    with webdriver.Firefox(options=options, service=service) as driver:
        driver.implicitly_wait(20)
        yield driver
