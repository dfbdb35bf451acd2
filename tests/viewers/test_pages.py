"""What the real viewers show in a browser, once `runcast view` has started them."""

import contextlib
import time
from dataclasses import dataclass

import numpy as np
import pytest
from viewers import reading

from runcast import Run
from runcast._media.overlays import colour_of
from support.processes import free_port, started

VIEWERS = ["visualdl", "tensorboard"]
PATIENCE_SECONDS = 60
CHECKPOINT_STEP = 3


@dataclass(frozen=True)
class Trial:
    id: str
    hparams: dict
    losses: list
    """One a step. They are exact in 32 bits and in three digits, and no two curves are alike."""

    @property
    def image(self):
        return np.random.default_rng(list(self.id.encode())).integers(0, 256, (6, 8, 3), np.uint8)


STEADY = Trial(
    "steady",
    {"lr": 0.001, "optimizer": "sgd", "layers": 2, "augment": False},
    [4, 3, 2.25, 1.75, 1.5, 1.25, 1, 0.875],
)
NOISY = Trial(
    "noisy",
    {"lr": 0.1, "optimizer": "adam", "layers": 3, "augment": True},
    [3.5, 1.5, 2.75, 1, 2, 0.75, 1.75, 0.5],
)
RESUMED = Trial(
    "resumed",
    {"lr": 0.01, "optimizer": "lion", "layers": 4, "augment": True},
    [3, 3.75, 3.25, 2.5, 0.5, 0.25, 0.375, 0.125],
)
TRIALS = (STEADY, NOISY, RESUMED)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")

    def job(trial):
        return Run(VIEWERS, project="digits", id=trial.id, dir=root)

    def train(run, hparams, losses, image, first_step=0):
        run.log_hparams(hparams)
        for step, loss in enumerate(losses, first_step):
            run.log_metrics({"train/loss": loss}, step)
        run.log_image("sample", image, run.last_step)

    for trial in (STEADY, NOISY):
        with job(trial) as run:
            train(run, trial.hparams, trial.losses, trial.image)

    # The first job diverges, and gets further than the second. None of that may show.
    kept, redone = RESUMED.losses[: CHECKPOINT_STEP + 1], RESUMED.losses[CHECKPOINT_STEP + 1 :]
    with job(RESUMED) as run:
        train(run, {**RESUMED.hparams, "lr": 1.0}, [*kept, *[5] * 6], 255 - RESUMED.image)
    with job(RESUMED) as run:
        run.rewind(CHECKPOINT_STEP)
        train(run, RESUMED.hparams, redone, RESUMED.image, len(kept))
    return root


@contextlib.contextmanager
def viewing(runs, viewer):
    with started("-m", "runcast", "view", runs, "--with", viewer, "--port", free_port()) as process:
        url = process.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:"), process.stderr.read()
        yield url


@pytest.fixture(scope="module")
def urls(runs):
    with contextlib.ExitStack() as stack:
        yield {viewer: stack.enter_context(viewing(runs, viewer)) for viewer in VIEWERS}


@pytest.fixture(scope="module")
def browser():
    with reading.chromium("127.0.0.1") as browser:
        yield browser


@pytest.fixture
def page(browser, urls, viewer, route):
    with opened(browser, urls[viewer], route) as page:
        yield page


@contextlib.contextmanager
def opened(browser, url, route):
    # Both viewers draw only the cards that are in sight.
    with browser.new_context(viewport={"width": 1600, "height": 1400}, locale="en-US") as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        context.route(lambda target: not target.startswith(url), lambda request: request.abort())
        page = context.new_page()
        page.goto(url + route)
        yield page


def on_pages(names, *pages):
    """Parametrizes by a viewer, a route and the given names."""
    ids = [f"{viewer}-{route.rsplit('/')[-1].lstrip('#')}" for viewer, route, *_ in pages]
    return pytest.mark.parametrize(("viewer", "route", *names), pages, ids=ids)


def eventually(check):
    """A page fills in piece by piece, and nothing says when it is done."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            return check()
        except (AssertionError, KeyError):  # VisualDL translates its column names late.
            time.sleep(0.25)
    return check()


def id_in(label):
    [id] = (trial.id for trial in TRIALS if trial.id in label)
    return id


@on_pages(
    ["chart", "smoothing", "run_column"],
    ("visualdl", "app/scalar", ".echarts canvas", "aside input[value='0.6']", "Runs"),
    ("tensorboard", "#timeseries", ".series-view", ".scalars-smoothing [type=number]", "Run"),
    ("tensorboard", "#scalars", ".line-plot", "tf-smoothing-input #input input", "Name"),
)
def test_each_curve_is_drawn_with_the_logged_values(page, chart, smoothing, run_column):
    plot = page.locator(chart).first
    plot.wait_for()
    # As they come, the charts smooth their curves and cut off the peaks.
    page.locator(smoothing).last.fill("0")
    page.keyboard.press("Enter")
    page.get_by_role("checkbox", name="Ignore outliers").uncheck()
    # The head of one tooltip has its cells in no row.
    tooltip = page.locator("table tr, table thead:not(:has(tr))")

    def check_values():
        rows = reading.tooltips(plot, tooltip)
        shown = {(id_in(row[run_column]), row["Step"], row["Value"]) for row in rows}
        assert shown == {(t.id, step, loss) for t in TRIALS for step, loss in enumerate(t.losses)}

    def check_lines():
        for trial in TRIALS:
            plot.hover(force=True)
            color = reading.swatch(tooltip.filter(has_text=trial.id))
            page.mouse.move(0, 0)
            x, y = reading.stroke(plot, color)
            assert x.size > 100, f"{trial.id} has no line"
            # Whatever the axes' scales, the line's height must follow the values.
            losses = np.interp(x, np.linspace(x.min(), x.max(), len(trial.losses)), trial.losses)
            assert np.corrcoef(y, losses)[0, 1] > 0.99, f"{trial.id} has another shape"

    eventually(check_values)
    eventually(check_lines)


@on_pages(
    ["card"],
    ("visualdl", "app/sample/image", "div:has(> div > h4):has(img)"),
    ("tensorboard", "#timeseries", "image-card"),
    ("tensorboard", "#images", "tf-image-loader"),
)
def test_each_image_has_the_logged_pixels(page, card):
    def check():
        for trial in TRIALS:
            image = page.locator(card, has_text=trial.id).locator("img:visible")
            np.testing.assert_array_equal(reading.pixels(image), trial.image, trial.id)

    eventually(check)


@on_pages(
    ["spell_bool"],
    ("visualdl", "app/hyper-parameter", str),
    ("tensorboard", "#hparams", lambda flag: str(flag).lower()),
)
def test_the_table_has_each_runs_hyperparameters_and_last_loss(page, spell_bool):
    def row_of(trial):
        augment = spell_bool(trial.hparams["augment"])
        return {**trial.hparams, "augment": augment, "train/loss": trial.losses[-1]}

    def check():
        rows = reading.table(page.get_by_role("row"))
        assert len(rows) == len(TRIALS)
        shown = {id_in(row.pop("Trial ID")): row for row in rows}
        assert shown == {trial.id: row_of(trial) for trial in TRIALS}

    eventually(check)


@on_pages([], ("visualdl", "app/hyper-parameter"), ("tensorboard", "#hparams"))
def test_the_table_has_each_runs_best_value_and_the_others_as_of_then(browser, viewer, route):
    expected = {}
    for trial in TRIALS:
        with Run(viewer, id=trial.id) as run:
            run.log_hparams({"lr": trial.hparams["lr"]})
            run.define_metric("gap", goal="min")
            gaps = [abs(loss - 2.25) for loss in trial.losses]
            for step, (gap, loss) in enumerate(zip(gaps, trial.losses, strict=True)):
                run.log_metrics({"gap": gap, "loss": loss}, step)
                run.flush()
        step = gaps.index(min(gaps))
        expected[trial.id] = [gaps[step], step, trial.losses[step]]

    def check():
        rows = reading.table(page.get_by_role("row"))
        names = [
            f"runcast/summary/{name}" for name in ("best/gap", "best_step/gap", "at_best/gap/loss")
        ]
        assert {id_in(row["Trial ID"]): [row[name] for name in names] for row in rows} == expected

    with viewing("runs", viewer) as url, opened(browser, url, route) as page:
        eventually(check)


@on_pages(
    [],
    ("visualdl", "app/sample/image"),
    ("tensorboard", "#timeseries"),
    ("tensorboard", "#images"),
)
def test_boxes_and_masks_are_drawn_in_their_colours(browser, tmp_path, viewer, route):
    with Run(viewer, dir=tmp_path) as run:
        found = {"boxes": [[4, 4, 20, 20]], "labels": [1]}
        run.log_image("found", np.zeros((30, 40)), 1, boxes=found, masks=np.tri(30, 40) * 2)

    def check():
        pixels = reading.pixels(page.locator("img[src*='blob']:visible, img[src*='data/']:visible"))
        assert [n for n in range(4) if (pixels == colour_of(n)).all(-1).any()] == [1, 2]

    with viewing(tmp_path, viewer) as url, opened(browser, url, route) as page:
        eventually(check)
