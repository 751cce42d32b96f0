"""Places an order from the OpenAPI page in Chromium, and fails if the page asks any other host."""

import shutil
import sys

from playwright.sync_api import sync_playwright

url, token = sys.argv[1:]
outside = []


def only_the_service(route):
    if route.request.url.startswith(f"{url}/"):
        route.continue_()
    else:
        outside.append(route.request.url)
        route.abort()


with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.route("**/*", only_the_service)
    page.goto(f"{url}/docs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".auth-container input").fill(token)
    page.get_by_role("button", name="Apply credentials").click()
    page.locator(".btn-done").click()

    place = page.locator("#operations-Orders-Orders_place")
    place.locator(".opblock-summary-control").click()
    place.get_by_role("button", name="Try it out").click()
    place.get_by_placeholder("Idempotency-Key").fill("from-the-page")
    with page.expect_response(f"{url}/orders") as answer:
        place.get_by_role("button", name="Execute").click()
    assert answer.value.status == 201, answer.value.text()
    place.locator(".live-responses-table").get_by_text("201", exact=True).wait_for()

assert not outside, outside
