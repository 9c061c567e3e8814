"""Headless Chromium, through ChromeDriver's HTTP interface. The dashboard's tests and its benchmark use it."""

import json
import os
import re
import shutil
import subprocess
import urllib.request
from typing import Any, Self

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def available() -> bool:
    return bool(shutil.which("chromedriver") and shutil.which("chromium"))


class Browser:
    def __init__(self) -> None:
        self.driver = subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True)
        assert self.driver.stdout is not None
        ports = (re.search(r"successfully on port (\d+)", line) for line in self.driver.stdout)
        self.address = f"http://127.0.0.1:{next(filter(None, ports))[1]}/session"
        # Chromium does not start as root with its sandbox on.
        flags = ["--headless", "--disable-gpu", "--no-first-run", *QUIET, *["--no-sandbox"] * (os.geteuid() == 0)]
        wanted = {
            "goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "timeouts": {"script": 120_000},
        }
        self.address += "/" + self._call("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._call("", method="DELETE")
        finally:
            self.driver.terminate()
            self.driver.communicate()

    def _call(self, route: str, body: object = None, method: str | None = None) -> Any:
        request = urllib.request.Request(
            self.address + route, None if body is None else json.dumps(body).encode(), method=method
        )
        with LOCAL.open(request, timeout=180) as response:
            return json.load(response)["value"]

    def open(self, url: str, width: int = 1280, height: int = 900) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._call("/url", {"url": "about:blank"})
        self._call("/goog/cdp/execute", {"cmd": "Emulation.setDeviceMetricsOverride", "params": size})
        self._call("/url", {"url": url})

    def until(self, expression: str) -> Any:
        """The value of a JavaScript expression, at the first frame in which it is truthy."""
        script = f"""const done = arguments[0];
            (function look() {{
                const value = ({expression});
                value ? done(value) : requestAnimationFrame(look);
            }})();"""
        return self._call("/execute/async", {"script": script, "args": []})

    def click(self, selector: str) -> None:
        (element,) = self._call("/element", {"using": "css selector", "value": selector}).values()
        self._call(f"/element/{element}/click", {})

    def errors(self) -> list[str]:
        return [entry["message"] for entry in self._call("/se/log", {"type": "browser"})]
