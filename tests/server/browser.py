"""Headless Chromium, for the console's tests."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

_UNWANTED_FEATURES = [
    # Each window would load the address bar's own pages, which costs more than most tests do.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup"),
    "SpareRendererForSitePerProcess",
    # This list replaces Playwright's. These of its own keep Chromium off the network, and steady.
    *("AimEnabled", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying"),
    *("OptimizationHints", "PreconnectToSearch", "Translate"),
    *("HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "ThirdPartyStoragePartitioning"),
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "AvoidCorsURLLoaderRestartOnRedirect"),
    *("DestroyProfileOnBrowserClose", "PaintHolding"),
]
_NO_BACKGROUND_WORK = [
    f"--disable-features={','.join(_UNWANTED_FEATURES)}",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    """Playwright keeps an event loop in this thread, so leave before any async test runs."""
    names = "chromium-headless-shell", "chromium", "chromium-browser"  # the quickest first
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        give_up = pytest.fail if os.environ.get("PLUGWARD_REQUIRE_ALL") == "1" else pytest.skip
        give_up("there is no chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_NO_BACKGROUND_WORK)


@contextmanager
def watched_page(browser):
    """A page that fails the test if a script crashes or opens a dialog, or anything is blocked."""
    trouble = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on(
            "console", lambda line: "Security Policy" in line.text and trouble.append(line.text)
        )
        yield page
    assert trouble == []
