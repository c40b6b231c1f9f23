"""Headless Chromium, for the console's tests."""

import os
import shutil
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import Error, expect, sync_playwright

_UNWANTED_FEATURES = [
    # Each window would load the address bar's own pages, which costs more than most tests do.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup"),
    *("SpareRendererForSitePerProcess", "OriginKeyedProcessesByDefault", "RenderDocument"),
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
_FEW_PROCESSES = [
    "--renderer-process-limit=1",
    "--disable-site-isolation-trials",
    "--enable-features=NetworkServiceInProcess2",
    "--in-process-gpu",
    "--js-flags=--no-maglev --no-opt",  # no page lives long enough to gain from them
]


@contextmanager
def chromium():
    """A window for a file's tests to share, as a new one would start a new renderer.

    Playwright keeps an event loop in this thread, so leave before any async test runs.
    """
    names = "chromium-headless-shell", "chromium", "chromium-browser"  # the quickest first
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        give_up = pytest.fail if os.environ.get("PLUGWARD_REQUIRE_ALL") == "1" else pytest.skip
        give_up("there is no chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        flags = [*_NO_BACKGROUND_WORK, *_FEW_PROCESSES]
        window = playwright.chromium.launch(executable_path=path, args=flags).new_context()
        window.new_page()  # it keeps the renderer alive for the next test
        yield window


@contextmanager
def watched_page(window):
    """A page that fails the test if a script crashes or opens a dialog, or anything is blocked."""
    page, trouble = window.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Security Policy" in line.text and trouble.append(line.text))
    try:
        yield page
    finally:
        for tab in window.pages[1:]:
            with suppress(Error):  # a blank page has none
                tab.evaluate("localStorage.clear()")
            tab.close()
        window.set_offline(False)
    assert trouble == []
