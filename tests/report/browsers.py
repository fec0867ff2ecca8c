"""A tab of real Chromium or real Firefox, behind one small interface."""

import base64
import itertools
import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager

from tests.conftest import lacking

# Firefox stays off the network: it resolves no name, and asks for no update, list or telemetry.
FIREFOX = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.policy.dataSubmissionEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "browser.shell.checkDefaultBrowser": False,
    "ui.primaryPointerCapabilities": 6,  # a mouse, which a headless Firefox would otherwise lack
}


class Tab:
    """`complaints` has the page's errors, and `requests` the addresses that it asked for."""

    def settle(self):
        self.until("document.querySelector('main').ariaBusy === 'false'")

    def until(self, expression, *moves):
        """The expression's value, as soon as it is true. The mouse makes the moves before each try."""
        deadline = time.monotonic() + 60
        while True:
            if moves:
                self.mouse(*moves)
            if value := self.evaluate(expression):
                return value
            assert time.monotonic() < deadline, (expression, self.complaints)
            time.sleep(0.05)

    def hover(self, selector, down=0.5, shift=0, shows="true"):
        """Rests the mouse near an element's middle until `shows` is true. Gives that place, and that value.

        Firefox scrolls apart from the page, and aims the mouse by the last frame that it painted. So the
        first moves after a scroll can land on whatever stood there before.
        """
        it = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"void {it}.scrollIntoView({{block: 'center'}})")
        box = self.evaluate(f"{it}.getBoundingClientRect().toJSON()")
        x, y = round(box["x"] + box["width"] / 2 + shift), round(box["y"] + down * box["height"])
        self.evaluate(f"""void (window.landed = false, {it}.addEventListener('pointermove', event => {{
          landed = Math.hypot(event.clientX - {x}, event.clientY - {y}) < 2;
        }}))""")
        return (x, y), self.until(f"landed && {shows}", (x - 1, y), (x, y))

    def click(self, selector):
        self.hover(selector)
        self.mouse("down", "up")

    def search(self, text):
        self.evaluate("document.querySelector('input').select()")
        self.evaluate("document.querySelector('input').focus()")
        self.type(text)
        self.settle()


class Chromium(Tab):
    def __init__(self, browser):
        self._page = browser.new_page(offline=True)
        self._page.on("request", lambda it: self.requests.append(it.url))
        self._page.on("pageerror", lambda it: self.complaints.append(str(it)))
        self._page.on("console", lambda it: self.complaints.append(it.text))

    def open(self, path, width, dark=False):
        self.complaints, self.requests = [], []
        self._page.emulate_media(color_scheme="dark" if dark else "light")
        self._page.set_viewport_size({"width": width, "height": 900})
        self._page.goto(path.as_uri())
        self.settle()

    def evaluate(self, expression):
        return self._page.evaluate(expression)

    def mouse(self, *steps):
        for step in steps:
            getattr(self._page.mouse, step)() if isinstance(step, str) else self._page.mouse.move(*step)

    def type(self, text):
        self._page.keyboard.type(text)

    def pdf(self):
        return self._page.pdf()

    def screenshot(self):
        return self._page.screenshot()


class Firefox(Tab):
    """Driven over WebDriver BiDi."""

    def __init__(self, socket):
        self._socket, self._ids, self.complaints, self.requests = socket, itertools.count(1), [], []
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.create", type="tab")["context"]
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self._send("session.subscribe", events=events, contexts=[self._context])

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": (id := next(self._ids)), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv())).get("id") != id:
            if message.get("method") == "log.entryAdded":
                self.complaints.append(message["params"]["text"])
            elif message.get("method") == "network.beforeRequestSent":
                self.requests.append(message["params"]["request"]["url"])
        assert message["type"] == "success", message
        return message["result"]

    def _set_preference(self, name, value):
        """BiDi has no command for the colour scheme, so this goes through the browser's own window."""
        [window, *_] = self._send("browsingContext.getTree", **{"moz:scope": "chrome"})["contexts"]
        script = {
            "expression": f"Services.prefs.setIntPref({json.dumps(name)}, {value})",
            "awaitPromise": False,
        }
        self._send("script.evaluate", target={"context": window["context"]}, **script)

    def _here(self, method, **params):
        return self._send(method, context=self._context, **params)

    def open(self, path, width, dark=False):
        self.complaints, self.requests = [], []
        self._set_preference("layout.css.prefers-color-scheme.content-override", 0 if dark else 1)
        self._here("browsingContext.setViewport", viewport={"width": width, "height": 900})
        self._here("browsingContext.navigate", url=path.as_uri(), wait="complete")
        self.settle()

    def evaluate(self, expression):
        script = {"expression": f"JSON.stringify(({expression}) ?? null)", "awaitPromise": False}
        answer = self._send("script.evaluate", target={"context": self._context}, **script)
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return json.loads(answer["result"]["value"])

    def mouse(self, *steps):
        actions = [
            {"type": f"pointer{step.title()}", "button": 0}
            if isinstance(step, str)
            else {"type": "pointerMove", "x": round(step[0]), "y": round(step[1])}
            for step in steps
        ]
        self._here("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])

    def type(self, text):
        actions = [{"type": move, "value": key} for key in text for move in ("keyDown", "keyUp")]
        self._here("input.performActions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def pdf(self):
        return base64.b64decode(self._here("browsingContext.print")["data"])

    def screenshot(self):
        return base64.b64decode(self._here("browsingContext.captureScreenshot")["data"])


@contextmanager
def chromium(_folder):
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or lacking("chromium")
    with sync_playwright() as playwright:
        yield Chromium(playwright.chromium.launch(executable_path=program))


@contextmanager
def firefox(folder):
    import websocket

    program = shutil.which("firefox-esr") or shutil.which("firefox") or lacking("firefox-esr")
    (folder / "user.js").write_text(
        "".join(f"user_pref({json.dumps(name)}, {json.dumps(it)});\n" for name, it in FIREFOX.items())
    )
    words = [program, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
    words.append("--remote-allow-system-access")
    with (folder / "log").open("w") as log, subprocess.Popen(words, stdout=log, stderr=log) as process:
        try:
            while not (found := re.search(r"ws://127\.0\.0\.1:\d+\s", (folder / "log").read_text())):
                assert process.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            address = f"{found[0].strip()}/session"
            socket = websocket.create_connection(address, 120, suppress_origin=True, http_no_proxy=["*"])
            yield Firefox(socket)
        finally:
            process.terminate()
