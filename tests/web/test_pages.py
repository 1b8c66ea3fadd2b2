"""Both pages in a real browser."""

import shutil
import sys

import pytest

from support.processes import ROOT, cli, run
from support.viewed import MARKUP, deep_turn, portable, record, record_hostile, span, wide_turn

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")

FLEET = """
for n in range(30):
    with timed(agent_trace.interaction(f"p{n}", task="fix")) as turn:
        think(None if n == 7 else n + 1, seconds=n + 1)
        turn.outcome("failed" if n % 10 == 0 else "needs_review" if n == 1 else "completed")
"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield driver.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def visit(browser, tmp_path):
    """Write a page and open it. It must make no request, raise no error and open no alert."""
    context = browser.new_context(offline=True, viewport={"width": 1300, "height": 900})
    trouble = []

    def opened(*arguments):
        file = tmp_path / "page.html"
        cli(*arguments, "--html", file)
        page = context.new_page()
        page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(str(what)))
        page.goto(file.as_uri())
        return page

    yield opened
    context.close()
    assert trouble == []


@pytest.fixture
def suppliers(visit):
    run([sys.executable, ROOT / "examples" / "supplier_health", "faulty"])
    return visit("show")


def names(page):
    return page.locator("#rows .name")


def test_a_click_on_a_span_shows_its_details(suppliers):
    suppliers.get_by_role("treeitem").filter(has_text="query_suppliers").click()

    details = suppliers.locator("#details")
    expect(details.locator("h2")).to_have_text("execute_tool query_suppliers")
    expect(details).to_contain_text("agent_otel.tool.argument.min_calls20")


def test_search_findings_and_evidence_lead_to_spans(suppliers):
    suppliers.keyboard.type("/TOKEN_BUDGET")
    expect(names(suppliers)).to_have_text(["interaction supplier_health", "context"])

    suppliers.locator("#search").fill("")
    suppliers.get_by_role("button", name="no new evidence").click()
    expect(names(suppliers)).to_have_text(
        ["interaction supplier_health", *["decision next_step"] * 5]
    )

    suppliers.locator("#details").get_by_role("button", name="query_suppliers").click()
    expect(suppliers.get_by_role("treeitem", selected=True)).to_contain_text("query_suppliers")


def test_the_tree_folds_moves_and_zooms_by_keyboard(visit, tmp_path):
    spans = [span(0, kind="agent", at=0, ms=100), span(1, 0, at=50, ms=25), span(2, 1, at=50, ms=5)]
    page = visit("show", portable(tmp_path, spans))
    track, bar = page.locator("#row-1 .track"), page.locator("#row-1 .bar")

    def place():
        outer, inner = track.bounding_box(), bar.bounding_box()
        return (inner["x"] - outer["x"]) / outer["width"], inner["width"] / outer["width"]

    assert place() == pytest.approx((0.5, 0.25), abs=0.01)
    page.get_by_role("tree").press("ArrowDown")
    page.keyboard.press("ArrowLeft")
    expect(names(page)).to_have_text(["agent s0", "tool s1"])
    page.keyboard.press("z")
    assert place() == pytest.approx((0, 1), abs=0.01)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("End")
    expect(page.locator("#details h2")).to_have_text("tool s2")


def test_ten_thousand_spans_draw_only_the_rows_in_view(visit, tmp_path):
    page = visit("show", portable(tmp_path, wide_turn(10_000, failing={7777})))

    page.get_by_role("tree").press("End")
    expect(page.get_by_role("treeitem", selected=True)).to_be_in_viewport()
    expect(page.locator("#details h2")).to_have_text("tool s10000")
    assert names(page).count() < 100
    page.get_by_label("Problems only").check()
    expect(names(page)).to_have_text(["agent s0", "tool s7777"])


def test_a_very_deep_tree_and_one_with_no_times_open(visit, tmp_path):
    deep = visit("show", portable(tmp_path, deep_turn(10_000)))
    deep.get_by_role("tree").press("End")
    expect(names(deep).last).to_be_in_viewport(ratio=1)

    untimed = visit("show", portable(tmp_path, [span(0, kind="agent"), span(1, 0)]))
    expect(names(untimed)).to_have_count(2)
    expect(untimed.locator(".bar, .tick")).to_have_count(0)


def test_housekeeping_is_hidden_until_it_is_asked_for(visit, tmp_path):
    chores = [span(n, 0, "other") for n in range(2, 20)]
    page = visit("show", portable(tmp_path, [span(0, kind="agent"), span(1, 0), *chores]))

    expect(names(page)).to_have_count(2)
    page.get_by_label("Housekeeping").check()
    expect(names(page)).to_have_count(20)


def test_hostile_text_stays_text_in_both_pages(visit, tmp_path):
    record_hostile(tmp_path, env={"AGENT_OTEL_CONTENT": "local"})

    waterfall = visit("show", "--content")
    waterfall.locator("#row-2").click()
    expect(waterfall.locator("#details h2")).to_contain_text(MARKUP + "\\x1b[2J")
    report = visit("report")
    report.locator("tr[data-figure]").filter(has_text=MARKUP).first.click()
    report.locator("dialog tr.turn").first.click()
    expect(report.locator("dialog pre")).to_contain_text(MARKUP)
    expect(report.locator("dialog code")).to_contain_text("agent-otel show '</script'")

    for page in (waterfall, report):
        expect(page.locator("img")).to_have_count(0)
        expect(page.locator("script")).to_have_count(2)
        assert not set(page.locator("body").inner_text()) & set("\x1b\x9b\u202e")


def test_the_policy_refuses_any_other_script(browser, tmp_path):
    file = tmp_path / "page.html"
    written = cli("show", portable(tmp_path, wide_turn(1)), "--html", "-").stdout
    tampered = written.replace("</body>", "<script>window.ran = 1</script></body>")
    file.write_text(tampered, "utf-8")

    with browser.new_page() as page:
        page.goto(file.as_uri())
        expect(names(page)).to_have_count(2)
        assert page.evaluate("window.ran") is None


def test_figures_rows_and_bars_open_their_turns(visit, tmp_path):
    record(tmp_path, FLEET)
    page = visit("report")
    listed = page.locator("dialog tr.turn .link")

    page.get_by_role("button", name="failed", exact=True).press("Enter")
    expect(listed).to_have_text(["p20", "p10", "p0"])
    listed.first.press("Enter")
    expect(page.locator("dialog pre")).to_contain_text("prompt p20")
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Review queue").click()
    expect(listed).to_have_text(["p1"])
    page.keyboard.press("Escape")

    page.get_by_role("button", name="2 s to 4 s: 2", exact=True).click()
    expect(listed).to_have_text(["p2", "p1"])
    page.keyboard.press("Escape")

    page.get_by_role("button", name="All turns").click()
    for first in ("p29", "p0"):
        page.locator("dialog").get_by_role("button", name="Cost").click()
        expect(listed.first).to_have_text(first)
        expect(listed.last).to_have_text("p7")


def test_the_bars_over_time_hold_every_turn_once(visit, tmp_path):
    record(tmp_path, FLEET)
    page = visit("report")

    titles = page.locator("#turns-over-time .column:enabled").evaluate_all(
        "columns => columns.map(column => column.title)"
    )

    parts = [part for title in titles for part in title.rpartition(": ")[2].split(", ")]
    assert sum(int(part.split()[0]) for part in parts) == 30


@pytest.mark.parametrize("command", ["show", "report"])
def test_a_page_fits_a_phone_and_follows_the_colour_scheme(visit, tmp_path, command):
    record(tmp_path, FLEET)
    page = visit(command)
    background = "getComputedStyle(document.body).backgroundColor"

    page.set_viewport_size({"width": 380, "height": 700})
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")

    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert page.evaluate(background) != light
