"""The status page in headless Chromium."""

import os
import re
import shutil
import socket

import pytest
from playwright.sync_api import expect, sync_playwright

from demo import AGENTS, request
from processes import PATIENCE_SECONDS

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, demo):
    """Fails the test on a script error, a breach of the policy or a request to anywhere else."""
    page, faults = browser.new_page(viewport={"width": 1360, "height": 800}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "ERR_CONNECTION" in line.text or faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(demo.admin) or faults.append(sent.url))
    page.goto(demo.admin)
    yield page
    page.close()
    assert faults == []


def row(page, agent):
    return page.locator("#agents tr", has=page.locator(".name", has_text=agent))


def test_it_shows_a_demo_under_load(page, demo):
    with demo.under_load():
        expect(page.get_by_role("status")).to_have_text("All agents healthy")
        expect(page.locator("#agents .name")).to_have_text(AGENTS)
        expect(row(page, "star")).to_contain_text("agentic-star")
        expect(page.locator("#rate .figure")).to_have_text(re.compile("^[1-9]"))
        expect(page.locator("#latency .figure")).to_have_text(re.compile(r"^[\d.]+ m?s"))
        expect(page.locator("#rate .line")).to_have_attribute(
            "d", re.compile(r"^M[\d.,]+L[\d.,L]+$")
        )
        expect(page.locator("#dialects .dot")).to_have_count(3)
        expect(page.locator("#facts")).to_contain_text(re.compile(r"in 36\d days"))
    with demo.client.stream("POST", "/agents/classic", json=request("0.3", "wait", streams=True)):
        expect(row(page, "classic").locator("td").last).to_have_text("1")
    page.get_by_role("searchbox").fill("INTU")
    expect(page.locator("#agents .name")).to_have_text(["intugle"])


def test_it_shows_what_is_wrong(page, demo):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        demo.reconfigure(f'[agents.gone]\nurl = "{url}"\ndialect = "1.0"')
        expect(page.get_by_role("status")).to_have_text("Agents down: 1 of 5")
        expect(page.locator("#agents tr").first).to_contain_text(f"{url} down")
        request_id = demo.call("gone", request("1.0", "hi")).headers["X-Request-Id"]
        expect(page.locator("#failures tr", has_text=request_id)).to_contain_text("refused")
    demo.reconfigure("not toml")
    expect(page.locator("#facts")).to_contain_text("failed; last good")
    demo.process.kill()
    expect(page.get_by_role("status")).to_have_text("The gateway does not answer")


def test_a_cards_text_is_text(page, demo, serve_json):
    markup = '"><img src="icon.svg"><b>bold</b>'
    skills = [{"id": "s", "name": markup, "description": markup}]
    url = serve_json({"name": markup, "description": markup, "skills": skills})
    demo.reconfigure(f'[agents.marked]\nurl = "{url}"')
    expect(row(page, "marked").get_by_text(markup, exact=True)).to_have_count(2)
    expect(page.locator("main img, main b")).to_have_count(0)


def test_it_follows_the_colour_scheme_and_fits_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 700})
    expect(page.locator("#agents tr")).to_have_count(len(AGENTS))
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    for scheme, background in [("light", "rgb(245, 246, 250)"), ("dark", "rgb(13, 16, 23)")]:
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", background)


@pytest.mark.skipif("SCREENSHOT" not in os.environ, reason="SCREENSHOT names no file")
def test_take_the_screenshot(page, demo):
    with demo.under_load():
        page.wait_for_timeout(60_000)
        expect(page.locator("#failures .request-id").first).to_be_visible()
        page.screenshot(path=os.environ["SCREENSHOT"], full_page=True)
