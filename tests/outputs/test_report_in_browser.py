"""The report as its reader uses it, in headless Chromium."""

import base64
import io
import re
import zlib

import nibabel
import numpy as np
import pytest
from outputs.browser import start_browser
from PIL import Image

import streamtrack
from streamtrack.report.page import write_report

pytest.importorskip("selenium")
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

SHAPE = (40, 72, 72)
#: The z, y, x centres of 72 small balls, in two layers.
CENTRES = [(z, y, x) for z in (12, 30) for y in range(6, 72, 12) for x in range(6, 72, 12)]


@pytest.fixture(scope="module")
def browser():
    with start_browser() as driver:
        yield driver


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / ("a_long_name_" * 12)
    folder.mkdir()
    distances = np.min([np.linalg.norm(np.indices(SHAPE).T - centre, axis=-1).T for centre in CENTRES], axis=0)
    voxels = np.random.default_rng(0).normal(1000 + 400 * np.clip(4 - distances, 0, 1), 10).astype(np.float32)
    scan = nibabel.Nifti1Image(voxels.T, np.eye(4))
    scan.header.set_xyzt_units("mm")
    scan.to_filename(folder / "in.nii")
    streamtrack.track(folder / "in.nii", folder / "out.zarr", sigma=1, contrast=150, fields="surface", crop="4:,:,:")
    write_report(folder / "out.zarr", folder / "out.html")
    return (folder / "out.html").as_uri()


@pytest.fixture
def page(browser, address):
    browser.get("about:blank")
    browser.get(address)
    wait_for_slice(browser)
    yield browser
    assert browser.get_log("browser") == []


def find(page, selector):
    return page.find_element("css selector", selector)


def position(page):
    return find(page, "#position").text


def wait_for_slice(page, index=None):
    """The slice that is drawn, once it is `index`, or any."""
    wanted = r"z = \d+" if index is None else f"z = {index}"
    WebDriverWait(page, 30, 0.05).until(lambda _: re.fullmatch(wanted, position(page)))
    return int(position(page)[4:])


def picture(page):
    url = page.execute_script("return document.querySelector('canvas').toDataURL()")
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB"))


def pointed_at(page, right, down):
    """The z, y, x indices that the page gives for a point, counted from the picture's middle."""
    ActionChains(page, 0).move_to_element_with_offset(find(page, "canvas"), right, down).perform()
    return np.array(re.search(r"z = (\d+), y = (\d+), x = (\d+)", find(page, ".readout").text).groups(), int)


def press(page, key):
    ActionChains(page, 0).send_keys(key).perform()


def test_zoom_enlarges_and_a_drag_pans(page):
    def voxels_across():
        return abs(pointed_at(page, 120, 0) - pointed_at(page, -120, 0))[2]

    fitted = voxels_across()
    for _ in range(2):
        find(page, "#zoom-in").click()
    assert voxels_across() == pytest.approx(fitted / 1.6**2, abs=1.5)
    held = pointed_at(page, 0, 0)
    ActionChains(page, 0).click_and_hold().move_by_offset(90, 60).release().perform()
    assert abs(pointed_at(page, 90, 60) - held).max() <= 1 < abs(pointed_at(page, 0, 0) - held).max()
    find(page, "#fit").click()
    assert voxels_across() == fitted


def test_the_grey_window_sets_black_and_white(page):
    find(page, "#slider").send_keys(Keys.HOME)
    wait_for_slice(page, 4)
    for end, value in (("black", 900), ("white", 1100)):
        find(page, f"#{end}").send_keys(Keys.CONTROL, "a", Keys.NULL, str(value))
    assert np.median(picture(page)[100:400, 200:450]) == pytest.approx(128, abs=6)


@pytest.mark.parametrize("control", ["#outlines", "#white-code", "#slider", ".chart svg", "h1"])
def test_arrow_keys_step_after_any_click_and_bring_the_slice_into_view(page, control):
    find(page, control).click()
    before = wait_for_slice(page, 4 + int(find(page, "#slider").get_property("value")))
    page.execute_script("scrollTo(0, document.body.scrollHeight)")
    press(page, Keys.ARROW_RIGHT)
    wait_for_slice(page, before + 1)
    assert page.execute_script(
        "const frame = document.querySelector('canvas').getBoundingClientRect();"
        "return frame.top >= 0 && frame.bottom <= innerHeight"
    )


def test_going_back_shows_the_slice_that_was_left(page):
    left = wait_for_slice(page) + 1
    press(page, Keys.ARROW_RIGHT)
    wait_for_slice(page, left)
    drawn = picture(page)
    page.get("about:blank")
    page.back()
    wait_for_slice(page, left)
    assert int(find(page, "#slider").get_property("value")) == left - 4
    np.testing.assert_array_equal(picture(page), drawn)


def test_a_row_highlights_its_object_and_the_pointer_names_it(page):
    row = page.find_elements("css selector", "tr[data-id]")[7]
    find(page, "#white").send_keys(Keys.CONTROL, "a", Keys.NULL, "3000")
    row.click()
    WebDriverWait(page, 30, 0.05).until(lambda _: position(page) and page.execute_script("return !!main.highlight"))
    pixels = picture(page)
    rows, columns = np.nonzero((pixels[..., 0] > 150) & (np.ptp(pixels, axis=-1) < 5) | (np.ptp(pixels, axis=-1) > 140))
    middle = np.median([columns - pixels.shape[1] / 2, rows - pixels.shape[0] / 2], axis=1).astype(int).tolist()
    voxel = pointed_at(page, *middle)
    assert np.linalg.norm(CENTRES - voxel, axis=1).min() < 5
    names = set()
    for right in range(0, 40, 8):
        pointed_at(page, middle[0] + right, middle[1])
        names.add(find(page, "canvas").get_property("title"))
    assert f"surface {row.get_attribute('data-id')}" in names


def test_print_has_the_whole_table_with_swatches_and_units(page):
    rows = page.find_elements("css selector", "tr[data-id]")
    assert len(rows) == len(CENTRES)
    assert "volume (mm³)" in find(page, "thead").text
    document = base64.b64decode(page.print_page())
    streams = re.findall(rb"FlateDecode[^>]*>> stream\n(.*?)\nendstream", document, re.DOTALL)
    drawing = b"".join(map(zlib.decompress, streams))
    assert drawing.count(b"0 0 1 1 re\nf") == len(rows)


def test_a_phone_needs_no_sideways_scroll(page):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": True}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    widths = page.execute_script("return [...document.querySelectorAll('html, .objects')].map(e => e.scrollWidth)")
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert max(widths) <= 360
