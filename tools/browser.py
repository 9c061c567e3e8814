"""Headless Chromium, through ChromeDriver's HTTP interface. The dashboard's tests and its benchmark use it."""

import base64
import contextlib
import json
import os
import re
import shutil
import subprocess
import urllib.request
from collections.abc import Iterator
from typing import Any, Self

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue007",
    "End": "\ue010",
    "Left": "\ue012",
    "Up": "\ue013",
    "Right": "\ue014",
    "Down": "\ue015",
}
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

    def _devtools(self, command: str, **parameters: object) -> Any:
        return self._call("/goog/cdp/execute", {"cmd": command, "params": parameters})

    def open(self, url: str, width: int = 1280, height: int = 900) -> None:
        self._call("/url", {"url": "about:blank"})
        self.resize(width, height)
        self._call("/url", {"url": url})

    def resize(self, width: int, height: int) -> None:
        self._devtools(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False
        )

    def reload(self) -> None:
        self._call("/refresh", {})

    def prefer(self, scheme: str) -> None:
        """As if the system's theme became "light" or "dark"."""
        self._devtools("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    @contextlib.contextmanager
    def tab(self) -> Iterator[None]:
        """A new one, in front of those that are open."""
        earlier = self._call("/window")
        self._call("/window", {"handle": self._call("/window/new", {"type": "tab"})["handle"]})
        try:
            yield
        finally:
            self._call("/window", method="DELETE")
            self._call("/window", {"handle": earlier})

    def evaluate(self, expression: str) -> Any:
        return self._call("/execute/sync", {"script": f"return ({expression});", "args": []})

    def until(self, expression: str) -> Any:
        """The value of a JavaScript expression, as soon as it is truthy."""
        script = f"""const done = arguments[0];
            (function look() {{
                const value = ({expression});
                value ? done(value) : setTimeout(look, 20);
            }})();"""
        return self._call("/execute/async", {"script": script, "args": []})

    def click(self, selector: str) -> None:
        (element,) = self._call("/element", {"using": "css selector", "value": selector}).values()
        self._call(f"/element/{element}/click", {})

    def mouse(self, action: str, x: float, y: float) -> None:
        """The left button's "Pressed", "Moved" or "Released", at a point of the window."""
        held = int(action != "Released")
        self._devtools(
            "Input.dispatchMouseEvent", type=f"mouse{action}", x=x, y=y, button="left", buttons=held, clickCount=1
        )

    def swipe(self, points: list[tuple[float, float]]) -> None:
        """One finger touches the first point of the window, moves through the others, and lifts."""
        for number, (x, y) in enumerate(points):
            kind = "touchMove" if number else "touchStart"
            self._devtools("Input.dispatchTouchEvent", type=kind, touchPoints=[{"x": x, "y": y}])
        self._devtools("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def press(self, *keys: str) -> None:
        """Each is a character, or a name in KEYS."""
        strokes = [{"type": kind, "value": KEYS.get(key, key)} for key in keys for kind in ("keyDown", "keyUp")]
        self._call("/actions", {"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})

    def screenshot(self) -> bytes:
        """Of the window, as a PNG file."""
        return base64.b64decode(self._call("/screenshot"))

    def errors(self) -> list[str]:
        return [entry["message"] for entry in self._call("/se/log", {"type": "browser"})]
