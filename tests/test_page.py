"""report.html in a real browser, with ten methods and with one model."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import calibrated, make_run, patients, program, results
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from task_intervals import discs
from worlds import World

import robustbench_med as rm
from robustbench_med.formats.run import Cell, Slot
from robustbench_med.runs.predictions.importing import run_of_cells, store_imported
from robustbench_med.tasks import SEGMENTATION

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")]
LONG = "convnext_base_in22k_ft_dermoscopy_mixup0.2_lr3e-4_ema_fold3_seedavg_final"
NAMES = ["baseline", "a&b #1 <b>50%</b>", LONG, *(f"net {index}" for index in range(6)), "constant"]
CLASSES = ["</script><img src=x>", "<a href='x'>b</a>", "@c", "_d", "e"]
CONDITIONS = [("clean", 0), *((name, step) for name in ("fog", "shot_noise") for step in (1, 3, 5))]
expect.set_options(timeout=30_000)


def skill(index):
    """Noise that grows with the index and the severity. The last always states the classes' shares."""
    if NAMES[index] == "constant":
        counts = np.bincount(World(np.random.default_rng(0), 300, grouped=True).labels)
        return lambda logits, _: np.zeros_like(logits) + np.log(counts)
    noise = np.random.default_rng(index).normal(size=(300, 5))
    return lambda logits, severity: 1.5 * logits + noise * (0.3 + index * severity / 8)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    ten = {(name, 1): skill(index) for index, name in enumerate(NAMES)}
    make_run(folder / "ten", ten, CONDITIONS, 300, CLASSES)
    make_run(folder / "one", {(LONG, 1): skill(4)}, CONDITIONS, 300, CLASSES)
    make_run(folder / "clean", {("net", 1): calibrated}, count=300)
    sources = {name: folder / name for name in ("ten", "one", "clean")} | {
        "csv": folder / "ten-report/results.csv"
    }
    pages = {name: rm.report(source, folder / f"{name}-report") for name, source in sources.items()}
    for name, first_id in (("home", 0), ("away", 5000)):
        table = pd.concat(
            [patients(0, first_id=first_id), patients(1, noise=2, first_id=first_id).assign(model=LONG)]
        )
        table.assign(site=np.where(table.age == 20, "<b>rare</b>", "main")).to_parquet(
            folder / f"{name}.parquet"
        )
        results("score", folder / f"{name}.parquet", "--keep", "sex,site", "--out", folder / name)
    pixels, sums = discs(40)
    ids, slots = (
        list(map(str, range(40))),
        [Slot(model=name, seed=1, corruption="clean", severity=0) for name in "ab"],
    )
    cells = [
        Cell(slot, ("background", "<b>x</b>"), ids, ids, pixels, own, task=SEGMENTATION)
        for slot, own in zip(slots, sums, strict=True)
    ]
    store_imported(
        [run_of_cells(folder, cells, (), ordinal=False)], folder / "masks", bins=None, overwrite=False
    )
    pages["masks"] = rm.report(folder / "masks", folder / "masks-report")
    view = {"positive": "mel", "threshold": 0.25, "by": ["sex", "site"]}
    return pages | {"clinical": rm.report([folder / "home", folder / "away"], folder / "clinical", **view)}


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "google-chrome"), args=quiet)


@pytest.fixture
def visit(browser, reports):
    """Opens a report. No page may log an error, or ask for anything but itself."""
    events, pages = [], []

    def opened(name, fragment="", width=1280, **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 900}, **options))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "blob:")) or events.append(request.url),
        )
        page.goto(reports[name].as_uri() + fragment)
        expect(page.locator(".chart:not(:has(.main-svg[viewBox]))")).to_have_count(0)
        return page

    yield opened
    for page in pages:
        page.close()
    assert events == []


def cells_of(reports, name):
    return pd.read_csv(reports[name].with_name("results.csv")).set_index(["method", "corruption", "severity"])


def shown(value):
    return f"{value:z.3f}".replace("-", "−")


@pytest.mark.parametrize("name", ["ten", "one"])
def test_every_point_gives_its_value_interval_and_severity_on_hover(visit, reports, name):
    page, cells = visit(name), cells_of(reports, name)
    for chart, corruption in zip(
        page.locator("#degradation .chart").all(), ("fog", "shot_noise"), strict=True
    ):
        chart.evaluate("node => node.scrollIntoView({block: 'center'})")
        points = chart.locator(".trace").last.locator(".point").all()
        for point, severity in zip(points, (0, 1, 3, 5), strict=True):
            box = point.bounding_box()
            page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
            expect(page.locator("#tooltip")).to_contain_text(f"severity {severity}" if severity else "Clean")
            rows = dict(each.split("\t") for each in page.locator("#tooltip tr").all_inner_texts())
            for method, row in cells.xs(
                (corruption if severity else "clean", severity), level=[1, 2]
            ).iterrows():
                bounds = (
                    "" if np.isnan(row.kappa_low) else f"{shown(row.kappa_low)} to {shown(row.kappa_high)}"
                )
                assert (
                    " ".join(rows[method].replace("†", "").split()) == f"{shown(row.kappa)} {bounds}".strip()
                )


def strokes(page):
    """The first chart's lines, as their widths by method."""
    traces = page.locator("#degradation .chart").first.evaluate("node => node.data")
    return {NAMES[each["meta"]]: each["line"]["width"] for each in traces if "meta" in each}


def test_the_legend_switches_methods_and_two_stand_out(visit):
    page = visit("ten")
    page.locator("#degradation .legend").get_by_role("button", name="net 3").click()
    expect(page.locator("#heatmap h2")).to_contain_text("of net 3")
    assert {name for name, width in strokes(page).items() if width > 2} == {"net 3", "baseline"}
    page.get_by_label("Show net 1").click()
    expect(page.locator("#degradation .chart").first.locator(".trace:has(.point)")).to_have_count(9)
    assert "net 1" not in strokes(page)


@pytest.mark.parametrize("name", ["ten", "one"])
def test_the_view_survives_reload_and_back_and_can_be_sent(visit, reports, name):
    page, method = visit(name), NAMES[1] if name == "ten" else LONG
    if name == "ten":
        page.select_option("#model", label=method)
    page.select_option("#metric", label="Negative log-likelihood (NLL)")
    page.get_by_role("button", name="Fog 3:").click()
    expected = shown(cells_of(reports, name).nll[method, "fog", 3])
    page.reload()
    for each in (page, visit(name, "#" + page.url.partition("#")[2])):
        expect(each.locator('#heatmap [aria-pressed="true"]')).to_have_text(expected)
        expect(each.locator("#metrics h2")).to_have_text(f"Every metric of {method}: Fog 3")
    page.go_back()
    expect(page.locator("#metrics h2")).to_contain_text("Clean images")
    page.go_back()
    expect(page.locator("#heatmap h2")).to_contain_text(f"Cohen's kappa ↑ of {method}")
    assert "“gone”" in visit(name, "#model=gone").locator("#stray").inner_text()


@pytest.mark.parametrize("name", ["ten", "one"])
def test_tab_passes_every_control_in_order_and_enter_keeps_the_focus(visit, name):
    page = visit(name)
    controls = "[...document.querySelectorAll('select, button, input:enabled, summary')]"
    for index in range(page.evaluate(f"{controls}.length")):
        page.keyboard.press("Tab")
        assert page.evaluate(f"{controls}.indexOf(document.activeElement)") == index
    page.get_by_role("button", name="Fog 1:").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#metrics h2")).to_contain_text("Fog 1")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Fog 3:")).to_be_focused()


OUTSIDE = """() => [...document.querySelectorAll("th, td, select, .figure, .chart, h1, h2")]
    .filter((node) => node.getBoundingClientRect().right > document.documentElement.clientWidth + 1
        || (node.matches("td") && node.scrollWidth > node.clientWidth + 1))
    .map((node) => node.textContent)"""


@pytest.mark.parametrize("width", [320, 760, 1280])
@pytest.mark.parametrize("name", ["ten", "one", "clinical"])
def test_every_number_is_on_the_screen(visit, name, width):
    page = visit(name, "#metric=brier&condition=fog+3", width)
    page.evaluate("document.querySelectorAll('details').forEach((node) => (node.open = true))")
    assert page.evaluate(OUTSIDE) == []
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("name", ["ten", "one"])
def test_printing_keeps_every_column_and_the_dark_cells(visit, reports, name):
    page = visit(name, color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 23, 29)"
    figures = page.locator("main .figure > :first-child, #heatmap button").all_inner_texts()
    colour = page.get_by_role("button", name="Fog 5:").evaluate(
        "node => getComputedStyle(node).backgroundColor"
    )
    page.pdf(path="page.pdf", format="A4", print_background=False, margin={"left": "20mm", "right": "20mm"})
    text = subprocess.check_output([program("pdftotext"), "page.pdf", "-"], text=True)
    assert [each for each in figures if each not in text] == []
    assert "No model file is on record" in text  # inside a part that is closed on the screen
    subprocess.run([program("pdftoppm"), "-r", "40", "-png", "page.pdf", "sheet"], check=True)
    sheets = np.stack(
        [np.asarray(Image.open(path).convert("RGB")) for path in Path().glob("sheet*.png")]
    ).astype(int)
    assert (abs(sheets - list(map(int, re.findall(r"\d+", colour)))).max(-1) < 4).sum() > 100
    assert np.median(sheets) == 255
    page.set_viewport_size({"width": 640, "height": 900})
    page.emulate_media(media="print")
    assert page.evaluate(OUTSIDE) == []


def test_the_ranking_leads_can_be_sorted_and_passes_over_a_collapse(visit, reports):
    page, clean = visit("ten"), cells_of(reports, "ten").xs(("clean", 0), level=[1, 2])
    assert page.locator("h2").first.inner_text() == "Ranking"
    assert clean.ece.idxmin() == "constant"
    order = [*clean.ece.drop("constant").sort_values().index, "constant"]
    head = page.locator("#ranking thead button").nth(2)
    for expected in (order, order[::-1]):
        head.click()
        expect(page.locator("#ranking tbody th")).to_have_text(expected)
    assert page.locator("#ranking tr:has(td:nth-child(3) strong) th").all_inner_texts() == order[:1]
    assert page.locator("strong").count() == page.locator("#ranking strong").count()
    assert (
        f"Best expected calibration error on clean images: {order[0]}" in page.locator("#leads").inner_text()
    )


def test_differences_and_recalls_follow_the_chosen_method_and_condition(visit, reports):
    page = visit("ten", "#model=net+0&against=net+4&condition=fog+5&metric=nll")
    run = reports["ten"].parents[1] / "ten"
    rows = pd.DataFrame(results("compare", run, "--against", "net 4", "--metric", "nll"))
    rows = rows.query("corruption == 'fog' and severity == 5").set_index("model")
    texts = {each.split("\t")[0]: each for each in page.locator("#of-all tbody tr").all_inner_texts()}
    assert texts.keys() == set(rows.index)
    for method, row in rows.iterrows():
        numbers = [
            float(each.replace("−", "-"))
            for each in re.findall(r"[+−]?\d\.\d{3}", texts[method].split("\t")[1])
        ]
        assert numbers == pytest.approx([row.difference, row.difference_low, row.difference_high], abs=6e-4)
        verdicts = {method: "better", "net 4": "worse", "constant": "the one ahead has collapsed"}
        assert texts[method].endswith(verdicts.get(row.better, "no clear difference"))
    assert f"{rows.disagreement['net 0']:.1%}" in page.locator("#of-chosen").inner_text()
    assert page.locator("#recall thead th").all_inner_texts() == ["Class", "net 0", "net 4"]
    recall = cells_of(reports, "ten")[f"recall_{CLASSES[0]}"]["net 0", "fog", 5]
    expect(page.locator("#recall tbody tr").first).to_contain_text(CLASSES[0] + shown(recall))


def test_one_model_gets_a_report_about_that_model(visit):
    page = visit("one")
    assert LONG in page.locator("h1").inner_text()
    assert page.locator("#ranking, #differences, #model, #against, #training").count() == 0
    assert "Expected calibration error (ECE)" in page.locator("#overview").inner_text()
    assert "Below the diagonal it is too sure" in page.locator("#confidence").inner_text()
    page = visit("clean")
    assert "not tested" in page.locator("#weaknesses").inner_text()
    assert page.locator("#degradation, #heatmap").count() == 0


@pytest.mark.parametrize("name", ["ten", "csv", "clinical"])
def test_every_choice_can_be_drawn_and_names_stay_text(visit, name):
    page = visit(name, "#model=constant")
    assert page.locator("#model option").all_inner_texts() == (["net", LONG] if name == "clinical" else NAMES)
    for choice in ("metric", "condition"):
        for label in page.locator(f"#{choice} option").all_inner_texts():
            page.select_option(f"#{choice}", label=label)
            expect(page.locator(f"[data-name={choice}]").first).to_contain_text(label)
            assert not re.search("NaN|undefined|null|false(?! ones)", page.locator("main").inner_text())
    assert page.locator("img, main a, main b").count() == 0


def test_the_operating_point_its_subgroups_and_external_data_follow_the_choices(visit, reports):
    page, cells = (
        visit("clinical", "#model=net&condition=fog+3&metric=specificity"),
        cells_of(reports, "clinical").loc["net"],
    )
    assert (
        f"Sensitivity is {shown(cells.sensitivity.iloc[0])} on clean"
        in page.locator("#threshold").inner_text()
    )
    traces = page.locator("#decisions .chart").first.evaluate("node => node.data")
    trail = next(each for each in traces if each["mode"] == "lines+markers")
    np.testing.assert_allclose(
        [trail["x"], trail["y"]], [1 - cells.specificity, cells.sensitivity], atol=1e-6
    )
    query = "method == 'net' and severity == 3 and metric == 'specificity'"
    for name, count in (("subgroups", 3), ("external", 1)):
        saved = pd.read_csv(reports["clinical"].with_name(f"{name}.csv")).query(query).dropna(subset="low")
        texts = page.locator(f"#{name} tbody tr").all_inner_texts()[1:]
        assert len(saved) == count
        for text, row in zip(
            [each for each in texts if "rare" not in each][:count], saved.itertuples(), strict=True
        ):
            assert f"{shown(row.value)} {shown(row.low)} to {shown(row.high)}" in text
            assert shown(row.gap) in text
    page.select_option("#metric", label="Sensitivity")
    expect(page.locator("#subgroups tbody tr", has_text="<b>rare</b>")).to_contain_text("too small")


def test_a_segmentation_shows_the_spread_of_its_dice_and_each_class(visit, reports):
    page = visit("masks", "#model=b", 320)
    worst = rm.errors(reports["masks"].parents[1] / "masks").query("model == 'b'").dice.min()
    expect(page.locator("#spread tbody tr").first).to_contain_text("b" + shown(worst))
    dice = cells_of(reports, "masks").dice["b", "clean", 0]
    expect(page.locator("#by_class tbody tr").last).to_contain_text("<b>x</b>" + shown(dice))
    assert "The pixels are grouped" in page.locator("#confidence").inner_text()
    assert page.evaluate(OUTSIDE) == []
