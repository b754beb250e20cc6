"""Drives headless Chromium and Firefox, on local files only."""
import base64
import json
import os
import select
import socket
from collections import namedtuple

from harness import TIMEOUT, wait_until

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync",
           "--no-first-run", "--no-pings", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
FIREFOX_SETTINGS = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}

Key = namedtuple("Key", "code character")
KEYS = {"Tab": Key(9, "\ue004"), "Enter": Key(13, "\ue006"), "Escape": Key(27, "\ue00c"),
        "ArrowRight": Key(39, "\ue014"), "ArrowDown": Key(40, "\ue015")}


class Browser:
    def each(self, selector, expression="e.textContent"):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def click(self, selector, text=None):
        """With the mouse, so that the element must be uncovered."""
        index = 0 if text is None else self.each(selector).index(text)
        self.click_at(*self.evaluate(f"""(e => {{
            const centre = box => [Math.round(box.x + box.width / 2), Math.round(box.y + box.height / 2)];
            if (!e.contains(document.elementFromPoint(...centre(e.getBoundingClientRect()))))
                e.scrollIntoView({{block: 'center'}});
            return centre(e.getBoundingClientRect());
        }})(document.querySelectorAll({json.dumps(selector)})[{index}])"""))

    def open(self, path, fragment=""):
        self.visit("about:blank")
        self.visit(path.as_uri() + fragment)


class Chromium(Browser):
    """Over the DevTools protocol, on a pair of pipes."""

    def __init__(self, lab):
        # The protocol wants descriptors 3 and 4. Chromium's sandbox refuses to run as root.
        self.process = lab.start(
            "sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >chromium.log 2>&1', "sh", "chromium", "--headless",
            "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", *OFFLINE,
            f"--user-data-dir={lab.folder}/profile", "about:blank", env={"HOME": str(lab.folder)})
        self.unread = b""
        self.calls = 0
        self.events = []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Page", "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], 2 * TIMEOUT)[0], "Chromium is silent"
            data = os.read(self.process.stdout.fileno(), 1 << 20)
            assert data, "Chromium has gone"
            self.unread += data
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (answer := self.receive()).get("id") != self.calls:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def heard(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def visit(self, url):
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not self.heard("Page.loadEventFired"):
            self.receive()

    def close(self):
        self.session = {}
        self.call("Browser.close")
        self.process.wait(TIMEOUT)

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def click_at(self, x, y):
        for kind in "mouseMoved", "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def press(self, *keys):
        for key in keys:
            text = {"Enter": "\r"}.get(key, key * (len(key) == 1))
            code = KEYS[key].code if key in KEYS else 0
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=text, windowsVirtualKeyCode=code)
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key, windowsVirtualKeyCode=code)

    def printed(self):
        return base64.b64decode(self.call("Page.printToPDF", preferCSSPageSize=True)["data"])

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1,
                  mobile=False)

    def prefer(self, scheme):
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    @property
    def complaints(self):
        """Script errors, breaches of the security policy, and dialogs."""
        return self.heard("Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening")

    @property
    def requests(self):
        return [params["request"]["url"] for params in self.heard("Network.requestWillBeSent")]


class Firefox(Browser):
    """Over Marionette, on a loopback port that it chooses."""

    def __init__(self, lab):
        profile = lab.folder / "profile"
        profile.mkdir()
        (profile / "user.js").write_text(
            "".join(f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in FIREFOX_SETTINGS.items()))
        self.process = lab.start("sh", "-c", 'exec "$@" >firefox.log 2>&1', "sh", "firefox-esr", "--headless", "--marionette",
                                 "--no-remote", "--profile", profile, env={"HOME": str(lab.folder)})
        port = profile / "MarionetteActivePort"
        address = "127.0.0.1", int(wait_until(lambda: port.exists() and port.read_text(), "Firefox listens"))
        self.stream = socket.create_connection(address, 2 * TIMEOUT).makefile("rwb")
        self.receive()
        self.call("WebDriver:NewSession")

    def receive(self):
        size = b"".join(iter(lambda: self.stream.read(1).strip(b":"), b""))
        return json.loads(self.stream.read(int(size)))

    def call(self, method, **params):
        request = json.dumps([0, 1, method, params]).encode()
        self.stream.write(b"%d:%s" % (len(request), request))
        self.stream.flush()
        _, _, error, result = self.receive()
        assert not error, error
        return result

    def visit(self, url):
        self.call("WebDriver:Navigate", url=url)
        self.evaluate("addEventListener('error', event => window.errors.push(event.message), window.errors = [])")

    def close(self):
        self.call("Marionette:Quit")
        self.stream.close()
        self.process.wait(TIMEOUT)

    def evaluate(self, expression):
        return self.call("WebDriver:ExecuteScript", script=f"return {expression}", args=[])["value"]

    def act(self, kind, actions):
        self.call("WebDriver:PerformActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def click_at(self, x, y):
        self.act("pointer", [{"type": "pointerMove", "x": x, "y": y}, {"type": "pointerDown", "button": 0},
                             {"type": "pointerUp", "button": 0}])

    def press(self, *keys):
        self.act("key", [{"type": kind, "value": KEYS[key].character if key in KEYS else key}
                         for key in keys for kind in ("keyDown", "keyUp")])

    def resize(self, width, height):
        self.call("WebDriver:SetWindowRect", width=width, height=height)

    def printed(self):
        return base64.b64decode(self.call("WebDriver:Print", orientation="landscape")["value"])

    @property
    def complaints(self):
        """Errors after the page has loaded. An earlier one shows as the page's own notice."""
        return self.evaluate("window.errors")
