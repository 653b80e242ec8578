"""A real browser on a real JupyterLab, started by `fabriclab lab`."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request

import pytest

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="no Chromium or Chrome on PATH")


@pytest.fixture
def server(tmp_path):
    own = {f"JUPYTER{name}_DIR": str(tmp_path / name) for name in ("_RUNTIME", "_CONFIG", "_DATA")}
    offline = ["--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    options = ["--no-browser", "--expose-app-in-browser", "--LabApp.extension_manager=readonly", *offline]
    command = [sys.executable, "-m", "fabriclab", "lab", tmp_path / "lessons", *options]
    with subprocess.Popen(command, env=os.environ | own) as process:
        try:
            while not (found := list(tmp_path.glob("_RUNTIME/jpserver-*-open.html"))):
                assert process.poll() is None
                time.sleep(0.2)
            yield json.loads(next(found[0].parent.glob("jpserver-*.json")).read_text())
        finally:
            process.terminate()


def test_a_slider_changes_the_picture(server):
    from playwright.sync_api import expect, sync_playwright

    assert server["hostname"] == "localhost"
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server["url"] + "api/contents")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=["--disable-background-networking"])
        page = browser.new_page(viewport={"width": 1300, "height": 5000})
        page.set_default_timeout(120_000)
        page.goto(f"{server['url']}?token={server['token']}")
        page.get_by_text("Python 3 (ipykernel) | Idle").wait_for()
        picture = page.locator(".jp-OutputArea-output img").first
        expect(picture).to_be_visible()  # stored, before anything has run
        assert "model not found" not in page.content()

        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        handle = page.locator(".widget-slider", has_text="capacity").locator(".noUi-handle")
        handle.wait_for()
        before = picture.get_attribute("src")
        handle.press("ArrowRight")
        expect(picture).not_to_have_attribute("src", before, timeout=120_000)
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0
