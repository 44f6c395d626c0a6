"""The reports in headless Chromium, opened from local files."""

import shutil

import pytest

from tests.report.support import ODD, ODD_NAMES


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not on PATH, so the reports were not opened in a browser")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page()
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Open a result's report. Any console message, error or further request fails the test."""
    path, events = tmp_path / "report.html", []
    listeners = {
        "console": lambda message: events.append(message.text),
        "pageerror": lambda error: events.append(str(error)),
        "request": lambda request: events.append(request.url),
    }

    def show(result):
        if isinstance(result, str):
            path.write_text(result, encoding="utf-8")
        else:
            result.save_report(path)
        browser.goto(path.as_uri())
        return browser

    for event, listener in listeners.items():
        browser.on(event, listener)
    yield show
    for event, listener in listeners.items():
        browser.remove_listener(event, listener)
    assert set(events) == {path.as_uri()}


def style(page, selector, name):
    return page.evaluate("([s, name]) => getComputedStyle(document.querySelector(s))[name]", [selector, name])


@pytest.mark.parametrize("name", ["taxi", "taxi series", "lake proof", *ODD_NAMES])
def test_opens_quietly_and_fits_a_phone(show, results, name):
    page = show(results(name))
    page.set_viewport_size({"width": 360, "height": 700})
    assert style(page, ".verdict", "display") == "flex"  # so the security policy let the style sheet in
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (ODD in page.evaluate("document.body.innerText")) == (name in ODD_NAMES)


def test_the_reader_chooses_the_pair(show, results):
    page = show(results("taxi"))
    for label, figure in [("col × row", "region"), ("passenger × destination", "region:passenger,destination")]:
        page.select_option("select", label=label)
        shown = page.locator(".choice figure:visible")
        assert (shown.count(), shown.get_attribute("data-figure")) == (1, figure)


def test_figures_follow_the_dark_theme_but_print_light(show, results):
    page = show(results("lake proof"))

    def colours(scheme, media="screen"):
        page.emulate_media(color_scheme=scheme, media=media)
        return style(page, ".stache-report", "backgroundColor"), style(page, "[data-name=path] path", "stroke")

    light, dark = colours("light"), colours("dark")
    assert light == colours("dark", "print") == ("rgb(255, 255, 255)", "rgb(31, 98, 184)")
    assert dark == ("rgb(20, 24, 31)", "rgb(122, 180, 255)")


def test_a_notebook_keeps_its_own_style_and_each_report_its_own_choice(show, results):
    own = "<meta charset=utf-8><h1 id=own>Mine</h1><table><tr><td id=cell>1</table>"

    def styles(page):
        return [style(page, s, name) for s in ("#own", "#cell", "body") for name in ("font", "padding", "color")]

    before = styles(show(own))
    page = show(own + results("odd explanation")._repr_html_() * 2)
    assert styles(page) == before
    page.locator("select").first.select_option(index=1)
    first, second = (figure.get_attribute("data-figure") for figure in page.locator(".choice figure:visible").all())
    assert first != second == "region"
