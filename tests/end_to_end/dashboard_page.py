"""Drives the dashboard's page in a browser."""

import json
import subprocess

from harness import TROUPE

NOTE_LABELS = """(({prototype}, {fillText, clearRect} = prototype) => {
    const isFirst = (context) => context.canvas == document.querySelector('#charts canvas');
    prototype.clearRect = function (...all) { if (isFirst(this)) window.labels = []; clearRect.apply(this, all) };
    prototype.fillText = function (text, x, y) {
        const box = this.measureText(text);
        const whole = x - box.actualBoundingBoxLeft >= 0 && x + box.actualBoundingBoxRight <= this.canvas.width;
        if (isFirst(this)) window.labels.push({text, whole, upright: this.textAlign == 'right'});
        fillText.call(this, text, x, y);
    };
})(CanvasRenderingContext2D)"""


class Page:
    def __init__(self, browser):
        self.browser, self.servers = browser, []

    def __getattr__(self, name):
        return getattr(self.browser, name)

    def show(self, directory, view="", **size):
        self.servers.append(subprocess.Popen([TROUPE, "dashboard", directory], stdout=subprocess.PIPE, text=True))
        self.address = self.servers[-1].stdout.readline().strip()
        self.browser.open(self.address + view, **size)
        return self

    def _all(self, selector):
        return f"[...document.querySelectorAll({json.dumps(selector)})]"

    def texts(self, selector):
        return self.until(f"(all => all.length && all)({self._all(selector)}.map(each => each.textContent))")

    def says(self, selector, text):
        """Waits until it does, and returns all that it says."""
        return self.until(
            f"{self._all(selector)}.map(e => e.textContent).find(all => all.includes({json.dumps(text)}))"
        )

    def has(self, selector, count):
        self.until(f"{self._all(selector)}.length == {count}")

    def boxes(self, selector):
        self.texts(selector)
        return self.evaluate(f"{self._all(selector)}.map(each => each.getBoundingClientRect().toJSON())")

    def middle(self, selector):
        self.texts(selector)
        self.evaluate(f"{self._all(selector)}[0].scrollIntoView({{block: 'center'}})")
        box = self.boxes(selector)[0]
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def is_focused(self, selector):
        return self.evaluate(f"document.activeElement.matches({json.dumps(selector)})")

    def state(self, question):
        return self.evaluate(f"fetch({json.dumps('state?' + question)}).then(answer => answer.json())")

    def note_labels(self):
        """From now on, `labels` has what was last written on the first chart, and whether each lay wholly on it."""
        self.evaluate(NOTE_LABELS)

    def labels(self, upright=True):
        self.evaluate("(window.labels = [], dispatchEvent(new Event('resize')))")
        return [label for label in self.until("labels.length && labels") if upright in (None, label["upright"])]

    def is_only_text(self):
        return self.evaluate("!document.querySelector('body script, body img') && document.title != 'owned'")
