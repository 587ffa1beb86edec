"""Chromium, for the page's tests and benchmark."""
import os
import shutil
import urllib.parse

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from harness import wait_for


class Browser(webdriver.Chrome):
    """Headless Chromium that can reach nothing but loopback."""

    def __init__(self, directory, *arguments):
        options = webdriver.ChromeOptions()
        for argument in ["--headless=new", "--no-sandbox", "--disable-gpu", "--no-proxy-server",
                         "--disable-dev-shm-usage", "--disable-background-networking",
                         "--disable-component-update", f"--user-data-dir={directory}/chromium",
                         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *arguments]:
            options.add_argument(argument)
        options.add_experimental_option("prefs", {"download.default_directory": str(directory)})
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        service = Service(shutil.which("chromedriver"), env={**os.environ, "TZ": "UTC"})
        super().__init__(service=service, options=options)
        self.directory = directory
        self.resize(1400, 900)

    def resize(self, width, height):
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
            "width": width, "height": height, "deviceScaleFactor": 1, "mobile": False})

    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """Of the matching elements that can be seen."""
        return self.execute_script("return [...document.querySelectorAll(arguments[0])]"
                                   ".filter(e => e.checkVisibility()).map(e => e.textContent)",
                                   selector)

    def await_text(self, selector, text):
        wait_for(lambda: any(text in found for found in self.texts(selector)),
                 f"{text!r} in {selector}")

    def settle(self):
        wait_for(lambda: not self.texts("[aria-busy=true]"), "the page's answers")

    def click(self, selector):
        self.one(selector).click()
        self.settle()

    def visit(self, url):
        """Loads the page afresh, even if only the fragment differs."""
        self.get("about:blank")
        self.get(url)
        self.settle()

    def view(self):
        return dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.current_url).fragment))

    def point(self, selector, share, y):
        """The mouse, at a share of an element's width and at `y` pixels below its top."""
        box = self.execute_script("return arguments[0].getBoundingClientRect()", self.one(selector))
        return {"x": box["left"] + share * box["width"], "y": box["top"] + y}

    def drag(self, start, end=None, shift=False):
        for kind, at in [("mouseMoved", start), ("mousePressed", start),
                         ("mouseMoved", end or start), ("mouseReleased", end or start)]:
            self.execute_cdp_cmd("Input.dispatchMouseEvent", {
                "type": kind, "button": "left", "clickCount": 1, "modifiers": 8 * shift, **at})
        self.settle()

    def press(self, *keys):
        webdriver.ActionChains(self).send_keys(*keys).perform()
        self.settle()

    def complaints(self):
        """The console's errors since the last call, other than refusals by the server."""
        return [entry["message"] for entry in self.get_log("browser")
                if entry["level"] == "SEVERE" and entry["source"] != "network"]
