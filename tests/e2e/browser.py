"""Drives headless Chromium over a pair of pipes, on local files only."""
import base64
import json
import os
import select

from harness import TIMEOUT

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync",
           "--no-first-run", "--no-pings", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]


class Browser:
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
        self.resize(1280, 1000)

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

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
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

    def each(self, selector, expression="e.textContent"):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def click(self, selector, text=None):
        """With the mouse, so that the element must be in sight and uncovered."""
        index = 0 if text is None else self.each(selector).index(text)
        x, y = self.evaluate(f"""{{
            const e = document.querySelectorAll({json.dumps(selector)})[{index}];
            e.scrollIntoView({{block: 'nearest'}});
            const box = e.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2] }}""")
        for kind in "mouseMoved", "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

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
