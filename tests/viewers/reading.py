"""Reads a viewer's page as a person does: from its pixels, its tooltips and its tables."""

import contextlib
import io
import os
import shutil

import numpy as np
import PIL.Image
import PIL.ImageColor
from playwright.sync_api import sync_playwright

# Finer than any chart's steps, so that the pointer meets each of them.
_STOPS = 24
# Enough for the core of a smoothed line. With more, the edges of other lines would match too.
_COLOR_TOLERANCE = 12

# One call reads the whole table, so that it cannot change halfway.
_CELLS = """rows => {
    const shown = all => [...all].filter(one => one.checkVisibility({visibilityProperty: true}));
    const content = cell => cell.querySelector("slot")?.assignedElements()[0] ?? cell;
    return shown(rows).map(row => shown(row.children).map(cell => content(cell).innerText.trim()));
}"""

_PIXELS = """async image => {
    await image.decode();
    const {naturalWidth: width, naturalHeight: height} = image;
    const canvas = new OffscreenCanvas(width, height).getContext("2d");
    canvas.drawImage(image, 0, 0);
    return [height, width, [...canvas.getImageData(0, 0, width, height).data]];
}"""


@contextlib.contextmanager
def chromium(*hosts):
    """A browser that can reach only these hosts."""
    names = filter(None, [os.environ.get("CHROMIUM"), "chromium", "chromium-browser"])
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "Put chromium on PATH, or its path in CHROMIUM."
    # This holds for the browser's own requests too, and for addresses as well as names.
    rules = ", ".join(["MAP * ~NOTFOUND", *(f"EXCLUDE {host}" for host in hosts)])
    flags = [f"--host-resolver-rules={rules}", "--no-proxy-server", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*flags, "--disable-gpu"])


def table(rows):
    """The rows below the first, by the names in the first and without their blank cells."""
    names, *body = rows.evaluate_all(_CELLS) or [[]]
    rows = [zip(names, map(_number_or_text, cells), strict=True) for cells in body]
    return [{name: cell for name, cell in row if cell != ""} for row in rows]


def pixels(image):
    height, width, rgba = image.evaluate(_PIXELS)
    return np.reshape(rgba, (height, width, 4))[..., :3]


def tooltips(plot, rows):
    """Every row that the tooltip shows while the pointer crosses the plot."""
    box = plot.bounding_box()
    for x in np.linspace(1, box["width"] - 1, _STOPS):
        plot.page.mouse.move(box["x"] + x, box["y"] + box["height"] / 2)
        plot.page.evaluate("new Promise(requestAnimationFrame)")
        yield from table(rows)


def swatch(row):
    """The colour that a row of the tooltip gives its run."""
    return row.locator("td span").first.evaluate(
        "swatch => swatch.style.backgroundColor || swatch.style.color"
    )


def stroke(plot, color):
    """The x and y of the plot's pixels that have this CSS colour. y grows upwards."""
    picture = np.asarray(PIL.Image.open(io.BytesIO(plot.screenshot())).convert("RGB"), int)
    distance = np.abs(picture - PIL.ImageColor.getrgb(color)).max(axis=-1)
    y, x = np.nonzero(distance[::-1] < _COLOR_TOLERANCE)
    return x, y


def _number_or_text(cell):
    try:
        return float(cell)
    except ValueError:
        return cell
