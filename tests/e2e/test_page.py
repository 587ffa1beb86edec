"""The page, in Chromium."""
import gzip
import re

import pytest
from selenium.webdriver.common.keys import Keys

from browser import Browser
from harness import compile_workload, profctl, wait_for
from profiles import make_uneven_history
from web_harness import await_snapshot_samples, import_stacks, serve_file

START = 1767268800  # 2026-01-01 12:00 UTC
USUAL = {"shop;main;serve;render": 0.3, "shop;main;serve;render;escape": 0.1,
         "shop;main;serve;write;vfs_write_[k]": 0.1, "db;main;scan;compare": 0.2,
         "db;main;walk;walk;walk;compare": 0.1}
SPIKE = {"shop;main;serve;rebuild_index": 2}
HOSTILE = ["<img src=x onerror=document.title='run'>", "</script><script>document.title='run'//",
           "<!--<script>", "\"'&amp${1}`%zz#", "__proto__"]
ROW = 20


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Twelve minutes: a gap in the third, and a spike in the ninth."""
    db = tmp_path_factory.mktemp("history") / "history.db"
    for minute in set(range(12)) - {2}:
        import_stacks(db, START + 60 * minute, 60, {**USUAL, **(SPIKE if minute == 8 else {})})
    return db


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("browser")) as opened:
        yield opened


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.complaints() == []


@pytest.fixture
def page(browser, history):
    with serve_file(history) as (link, _):
        browser.visit(link)
        yield browser


def minute_on_timeline(page, minute):
    axis = 44 / page.one("#timeline").size["width"]
    return page.point("#timeline", axis + (1 - axis) * minute / 12, 50)


def functions(page):
    return page.texts("#functions tbody .name")


def picture(page):
    return page.execute_script("return document.getElementById('flame').toDataURL()")


def test_from_a_spike_to_its_cause_and_back_by_url(page):
    assert "login" not in page.current_url
    assert functions(page)[0] != "rebuild_index"
    page.drag(minute_on_timeline(page, 8.02), minute_on_timeline(page, 8.98))
    assert page.view()["since"] == "2026-01-01T12:08:00Z"
    assert functions(page)[0] == "rebuild_index"
    page.await_text("#summary", "2.80 CPUs")

    page.drag(page.point("#flame", 0.5, 4.5 * ROW))
    assert page.one("#flame").accessible_name == "Flame graph of rebuild_index, 71.4%"
    assert page.texts("#callers .name") == ["serve"]

    page.click("#compare")
    assert page.view()["base-since"] == "2026-01-01T12:07:00Z"
    page.await_text("#detail-figures", "+2.00")

    shown = page.texts("#summary, #detail-figures, #callers"), picture(page)
    page.visit(page.current_url)
    page.await_text("#detail-name", "rebuild_index")
    assert (page.texts("#summary, #detail-figures, #callers"), picture(page)) == shown
    page.click("#close-details")
    assert page.texts("#changes tbody .name") == ["rebuild_indexshop"]


def test_back_undoes_each_step(page):
    whole = picture(page)
    page.drag(minute_on_timeline(page, 8.02), minute_on_timeline(page, 8.98))
    spike = picture(page)
    page.drag(page.point("#flame", 0.5, 4.5 * ROW))
    assert len({whole, spike, picture(page)}) == 3
    for earlier in spike, whole:
        page.back()
        wait_for(lambda: picture(page) == earlier, "the earlier view")


def test_gaps_typed_times_and_errors(page):
    page.drag(minute_on_timeline(page, 2.5))
    page.await_text("#notice", "No samples here")
    page.press("g", "2026-01-01 12:08", Keys.ENTER)
    page.await_text("#summary", "12:08:00 – 12:09:00")
    page.press("ish", Keys.ENTER)
    page.await_text("#toasts", "12:08ish")
    page.visit(page.current_url + "&function=(")
    page.await_text("#notice", "function")


def test_filters_are_suggested(page):
    page.press("f", "d")
    page.await_text("#suggestions", "db")
    page.press(Keys.ENTER)
    assert page.view() == {"comm": "db"} and "render" not in functions(page)
    page.visit(page.current_url + "x")
    page.await_text("#notice", "No samples here")
    page.click("#notice .primary")
    page.await_text("#functions", "render")


def test_the_table_sorts_and_counts_recursion_once(page):
    page.visit(page.current_url + "#comm=db&sort=total")
    assert page.texts("#functions tbody td:nth-child(3)") == ["100.0%", "100.0%", "66.7%", "33.3%"]
    page.click("#sort-name")
    assert functions(page) == ["compare", "main", "scan", "walk"]
    page.click("#functions tbody tr:last-child button")
    assert page.texts("#callers td, #callees td")[::3] == ["main", "compare"]
    assert page.texts("#callers .bar, #callees .bar") == ["100.0%", "100.0%"]


def test_by_keyboard(page):
    page.press("t", *[Keys.LEFT] * 2)
    assert page.view()["until"] < "2026-01-01T12:12:00Z"
    page.press("/", "comp", Keys.TAB)
    assert page.texts("#matched") == ["37.5% matches"] and functions(page) == ["compare"]
    page.press(Keys.ESCAPE, "i", "v", Keys.DOWN, Keys.DOWN)
    assert re.fullmatch(r"(scan, 25.0|serve, 37.5)%", page.texts("#announcer")[0])
    page.press(Keys.ENTER)
    assert page.view()["selected"] in ("scan", "serve")
    page.press(Keys.ESCAPE)
    assert "zoom" not in page.view()


def test_dark_and_narrow(page):
    light = picture(page)
    page.click("#theme")
    assert picture(page) != light
    page.click("#theme")
    page.resize(380, 800)
    try:
        wait_for(lambda: page.execute_script("return document.documentElement.scrollWidth") <= 380,
                 "the page to fit")
        assert page.one("#flame").size["width"] > 300
    finally:
        page.resize(1400, 900)


def test_downloads_and_the_saved_page(page):
    for kind in "pprof", "folded", "speedscope", "csv", "svg", "html":
        page.click("#download")
        page.click(f"#download-{kind}")
        saved = wait_for(lambda: list(page.directory.glob(f"profile.{kind}"))
                         or list(page.directory.glob(f"profile.{kind}.json")), kind)[0]
        content = saved.read_bytes()
        assert b"rebuild_index" in (gzip.decompress(content) if kind == "pprof" else content)
    served = functions(page)
    page.visit(saved.as_uri())
    assert functions(page) == served
    page.drag(page.point("#flame", 0.01, 1.5 * ROW))
    assert page.one("#flame").accessible_name.startswith("Flame graph of db")
    assert page.execute_script("return performance.getEntriesByType('resource')") == []


def test_changes_of_rate_are_marked(browser, tmp_path):
    make_uneven_history(tmp_path / "uneven.db", START)
    with serve_file(tmp_path / "uneven.db") as (link, _):
        browser.visit(f"{link}#from=2026-01-01T12:00:00Z&to=2026-01-01T12:01:00Z"
                      "&since=2026-01-01T12:00:00Z&until=2026-01-01T12:01:00Z")
        assert browser.texts("#legend .muted") == ["▲Sampled faster (burst)",
                                                   "▼Sampled slower (budget)"]
        browser.execute_cdp_cmd("Input.dispatchMouseEvent", {
            "type": "mouseMoved", **minute_on_timeline(browser, 5)})
        browser.await_text("#tooltip", "(burst)3")
        browser.click("#coverage")
        browser.await_text("#coverage-figures", "Sampling was slower for 10s")


def test_hostile_names_stay_text(browser, tmp_path):
    db = tmp_path / "hostile.db"
    import_stacks(db, START, 60, {f"<b>comm</b>;{name};{name}": 1 for name in HOSTILE})
    profctl("--db", db, "flame", "-o", tmp_path / "hostile.html")
    with serve_file(db) as (link, _):
        for url in link, (tmp_path / "hostile.html").as_uri():
            browser.visit(url)
            assert sorted(functions(browser)) == sorted(HOSTILE)
            assert browser.texts("#legend") == ["<b>comm</b>"]
            for column in range(len(HOSTILE)):
                browser.drag(browser.point("#flame", (column + 0.5) / len(HOSTILE), 2.5 * ROW))
                assert browser.texts("#detail-name")[0] in HOSTILE
                browser.await_text("#lines", "no line numbers")
                browser.press(Keys.ESCAPE)
            assert browser.title.endswith("profd") and not browser.texts("img")


def test_logging_in_a_snapshot_hot_lines_and_coverage(browser, start_daemon, cgroup, tmp_path):
    daemon = start_daemon(frequency=99)
    spin = cgroup.start(compile_workload("spin.c", tmp_path / "spin", "-g"), 600)
    wait_for(lambda: "hot" in daemon.ctl("top").stdout, "samples")
    browser.visit(daemon.url + "/#sort=total")
    browser.await_text("#login", "profctl web")
    browser.one("#token").send_keys("wrong", Keys.ENTER)
    browser.await_text("#login-problem", "wrong")
    browser.one("#token").clear()
    browser.one("#token").send_keys(daemon.token, Keys.ENTER)
    browser.await_text("#functions", "outer")
    assert browser.view() == {"sort": "total"}
    assert daemon.token not in browser.execute_script("return JSON.stringify(localStorage)")

    browser.click("#coverage")
    browser.await_text("#coverage-figures", "Stacks cut short")
    wait_for(lambda: browser.texts("#advice .good, #advice h3"), "doctor's advice")
    browser.press(Keys.ESCAPE, "s")
    wait_for(lambda: browser.one("#snapshot-pid").get_property("value") == str(spin.pid), "the PID")
    browser.one("#snapshot-duration").send_keys("0", Keys.ENTER)
    await_snapshot_samples(daemon, spin.pid)
    wait_for(lambda: browser.one("#snapshot-progress").get_property("value") > 0, "progress")
    browser.click("#snapshot-stop")
    browser.await_text("#snapshot-banner", "snapshot")
    browser.settle()
    assert functions(browser)[0] == "hot"
    browser.click("#functions tbody button")
    browser.await_text("#detail-name", "hot")
    browser.await_text("#lines", "spin.c:9")
