"""Drives headless Chromium through its DevTools protocol, over a pair of pipes."""

import base64
import itertools
import json
import os
import platform
import select
import subprocess

import pytest
from rig import PATIENCE, wait_for

HOSTILE = "<script>window.hacked=1</script><img src=x onerror='window.hacked=1'>\"&#%+/é\\"

HAS_CHROMIUM = platform.freedesktop_os_release()["ID"] == "debian"
needs_chromium = pytest.mark.skipif(not HAS_CHROMIUM, reason="only Debian packages chromium-headless-shell")


class Browser:
    def __init__(self, folder):
        flags = [
            f"--user-data-dir={folder}",
            "--remote-debugging-pipe",
            "--no-sandbox",  # which does not start as root
            "--disable-gpu",
            "--no-proxy-server",
            # Only loopback can be reached. The one other name is a hostile site's that has been pointed at it.
            "--host-resolver-rules=MAP hostile.example.org 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        # It reads commands on descriptor 3 and writes on 4.
        command = ["sh", "-c", 'exec chromium-headless-shell "$@" 3<&0 4>&1 <&- >/dev/null 2>&1', "sh", *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.ids, self.unread, self.events, self.session, self.tab = itertools.count(1), b"", [], None, None

    def call(self, method, **params):
        own = next(self.ids)
        session = {"sessionId": self.session} if self.session and not method.startswith(("Target", "Browser")) else {}
        self.process.stdin.write(
            json.dumps({"id": own, "method": method, "params": params, **session}).encode() + b"\0"
        )
        while True:
            while b"\0" not in self.unread:
                assert select.select([self.process.stdout], [], [], PATIENCE)[0], f"no answer to {method}"
                more = os.read(self.process.stdout.fileno(), 1 << 20)
                assert more, "Chromium has ended"
                self.unread += more
            text, self.unread = self.unread.split(b"\0", 1)
            message = json.loads(text)
            if message.get("id") == own:
                assert "error" not in message, message
                return message["result"]
            self.events.append(message)

    def open(self, url, width=1280, height=820):
        self.tab = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=self.tab, flatten=True)["sessionId"]
        self.events.clear()
        for domain in ("Log", "Network", "Runtime"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.call("Page.navigate", url=url)
        self.until("location.protocol === 'http:' && document.readyState === 'complete'")

    def close_tab(self):
        self.call("Target.closeTarget", targetId=self.tab)

    def run(self, script):
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def until(self, script):
        return wait_for(lambda: self.run(script), script)

    def enter(self, selector, text):
        """Types, and presses Enter."""
        self.run(f"document.querySelector({json.dumps(selector)}).focus()")
        self.call("Input.insertText", text=text)
        self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter", windowsVirtualKeyCode=13, text="\r")

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def quit(self):
        self.process.stdin.close()  # at which it exits
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()


def shows(page, element, text):
    page.until(f"document.getElementById('{element}').textContent.includes({json.dumps(text)})")


def line(page, label, length):
    """The values of one line of the large chart, once there are that many."""
    data = f"Chart.getChart('trace').data.datasets.find(({{label}}) => label === '{label}')?.data"
    return page.until(f"{data}?.length === {length} && {data}.map(({{y}}) => y)")


def pick(page, element, value):
    page.run(f"{element}.value = {json.dumps(value)}; {element}.dispatchEvent(new Event('change'))")


def click(page, selector, text):
    """Clicks the first such element that has this text, once there is one."""
    every = f"[...document.querySelectorAll({json.dumps(selector)})]"
    page.until(f"(found => found && !found.click())({every}.find((each) => each.textContent === {json.dumps(text)}))")
