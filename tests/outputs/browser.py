"""Headless Chromium, for pages on this disk. It uses no network."""

import os
import shutil

import pytest

QUIET = (
    "headless disable-gpu disable-dev-shm-usage disable-quic no-first-run no-pings disable-sync "
    "disable-background-networking disable-component-update disable-domain-reliability"
)


def start_browser():
    """A Selenium driver, or a skipped test."""
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs a browser: install the packages chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in [*QUIET.split(), "host-resolver-rules=MAP * ~NOTFOUND", "window-size=1400,900"]:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
