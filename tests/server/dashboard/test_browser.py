"""The dashboard in headless Chromium. A browser is slow to start, so one test goes the whole way."""

from selenium.webdriver.common.keys import Keys

from tests.e2e.support import declare, hold, release
from tests.e2e.watching import git
from tests.harness import wait_until
from tests.server.browser import chromium
from tests.server.listening import Listening

MARKUP = "'\"></pre><img src=x class=planted onerror=alert(1)>"
SECRET, INLINE_SECRET = "from-the-environment-5172", "from-the-manifest-8841"
TRAIN = f"""
seq 200
echo "$NOTE $TOKEN $KEY"
printf '10%%\\r\\033[31m100%%\\033[0m\\n'
[ -e @OUT@/fixed ] || exit 3
echo second try
{hold("more")}
echo and more
{hold("never")}
"""


class Reader:
    def __init__(self, browser, url):
        self.browser, self.url, self.js = browser, url, browser.execute_script

    def open(self, path):
        self.browser.get(self.url + path)

    def press(self, *keys):
        self.browser.switch_to.active_element.send_keys(*keys)

    def focus(self, selector):
        self.js("document.querySelector(arguments[0]).focus()", selector)

    def texts(self, selector):
        return self.js("return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)", selector)

    def update(self):
        """As the page's timer would."""
        self.browser.execute_async_script(
            "document.addEventListener('skyctl:updated', arguments[0].bind(null, null), {once: true});"
            "document.dispatchEvent(new Event('skyctl:refresh'))"
        )

    def await_text(self, selector, text, hurry=False):
        wait_until(lambda: text in "".join(self.texts(selector)) or (hurry and self.update()))

    def check_page(self):
        source = self.browser.page_source
        assert SECRET not in source and INLINE_SECRET not in source
        assert self.texts(".planted") == []
        assert self.js("return document.documentElement.scrollWidth <= document.documentElement.clientWidth")


def test_a_failed_job_is_found_read_and_retried_by_keyboard_and_markup_stays_text(project):
    project.fake_gpus(MARKUP)
    project.write("skyctl.yaml", "project: test\nprices: {local: 1}\n")
    secrets = {"TOKEN": None, "KEY": INLINE_SECRET}
    declare(
        project,
        {"kind": "Job", "name": "train", "envs": {"NOTE": MARKUP}, "secrets": secrets, "run": TRAIN},
        {"kind": "Job", "name": "tune", "depends_on": ["job/train"], "matrix": {"LR": [MARKUP, "1"]}, "run": "true"},
    )
    project.write(".gitignore", "state/\n")
    for command in (["init"], ["add", "--all"], ["commit", "-m", MARKUP]):
        git(project.root, *command)
    server = Listening(project, env={"TOKEN": SECRET})

    with chromium(project.base / "browser") as browser:
        page = Reader(browser, server.url)
        page.open(f"/?token={server.token}")
        server.await_line("FAILED", "job/train")
        page.press("/")
        page.press("exited code")
        wait_until(lambda: page.texts("[data-rows] .name a") == ["job/train"])
        assert browser.current_url == f"{server.url}/?q=exited+code"
        assert browser.switch_to.active_element.get_property("value") == "exited code"
        page.press(Keys.DOWN)
        page.press(Keys.ENTER)

        page.await_text("#log-state", "Ended")
        assert page.texts("#log")[0].endswith(f"200\n{MARKUP} *** ***\n100%\n")
        assert "run exited with code 3" in page.texts("#why")[0]
        assert page.texts("[data-action]") == ["Retry", "Suspend"]
        page.check_page()

        release(project, "fixed")
        page.focus("[data-action=retry]")
        page.press(Keys.ENTER)
        page.await_text("#toast", "Requested: retry job/train")
        page.await_text("#log", "second try")  # with no help: the page updates by itself
        page.await_text("h1", "Running", hurry=True)

        # An update leaves the reader where they were.
        page.focus("#log")
        page.js("document.getElementById('log').scrollTop = 40; scrollTo(0, 150)")
        release(project, "more")
        page.await_text("#log", "and more")
        page.update()
        where = "return [document.activeElement.id, document.activeElement.scrollTop, scrollY]"
        assert page.js(where) == ["log", 40, 150]

        page.focus("[data-action=cancel]")
        page.press(Keys.ENTER)
        page.await_text("#question", "Cancel job/train?")
        page.press(Keys.TAB)
        page.press(Keys.ENTER)
        server.await_line("CANCELLED", "job/train")

        project.write("bad.yaml", "kind: Job\nname: <img class=planted>\n")
        phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        for path, text in {
            "/resources/job/train": "onerror=alert(1)>",
            "/resources/job/tune": "Why it is stuck",
            "/graph": "Job · Cancelled",
            "/history": MARKUP,
            "/cost": "By day",
            "/infrastructure": MARKUP,
            "/workspaces": MARKUP,
        }.items():
            page.open(path)
            page.await_text("main", text, hurry=True)
            page.check_page()
        server.await_line("SYNC_FAILED")
        page.open("/?q=%22%3E%3Cimg+class=planted%3E&kind=%3Cimg+class=planted%3E")
        page.await_text(".notice", "<img class=planted>", hurry=True)
        page.check_page()
        assert [entry["message"] for entry in browser.get_log("browser")] == []  # nothing broke the content policy

        server.stop()
        page.js("document.dispatchEvent(new Event('skyctl:refresh'))")
        page.await_text("#live", "Offline")
