"""What ClearML's real web app, at CLEARML_WEB_HOST, shows in a browser: tox -e live"""

import os
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import plotly.graph_objects as go
import pytest
from viewers import reading

from runcast import Run
from support.processes import python

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE_SECONDS = 60

# The title, the kind of the first trace, and the titles of the axes as plotly has drawn them.
CHARTS = """() => [...document.querySelectorAll("sm-single-graph")].flatMap(graph => {
    const plot = graph.querySelector(".js-plotly-plot"), scene = plot?._fullLayout?.scene;
    const axes = scene
        ? ["x", "y", "z"].map(axis => scene[axis + "axis"].title.text)
        : [...graph.querySelectorAll(".xtitle, .ytitle")].map(title => title.textContent);
    const title = graph.querySelector("[data-id=graphTitleName]")?.innerText ?? "";
    return plot?._fullData?.length ? [[title, plot._fullData[0].type, ...axes]] : [];
})"""
# Whether the browser could decode the sample.
IS_LOADED = """() => [...document.querySelectorAll("sm-debug-image-snippet *")]
    .some(sample => sample.naturalWidth || sample.duration || sample.localName == "iframe")"""
EVERY_KIND = {
    "confusion": ["heatmap", "predicted", "true"],
    "eights/pr": ["scatter", "recall", "precision"],
    "eights/roc": ["scatter", "false positive rate", "true positive rate"],
    "guesses": ["table"],
    "model": ["table"],
    "per digit": ["bar"],
    "scores": ["scatter", "first principal component", "second principal component"],
    "weights": ["surface", "value", "iteration", "count"],
}


@pytest.fixture(scope="module")
def web(request):
    if not (request.config.getoption("live") and os.environ.get("CLEARML_WEB_HOST")):
        pytest.skip("CLEARML_WEB_HOST names no web app")
    return os.environ["CLEARML_WEB_HOST"].rstrip("/")


@pytest.fixture(scope="module")
def tasks(web, tmp_path_factory):
    """Two runs of examples/every_kind.py."""
    from clearml import Task

    group = uuid.uuid4().hex
    settings = {"RUNCAST_BACKENDS": "clearml", "RUNCAST_DIR": tmp_path_factory.mktemp("runs")}
    for _ in range(2):
        python(EXAMPLES / "every_kind.py", RUNCAST_GROUP=group, **settings)
    return Task.get_tasks(project_name="every-kind", tags=[f"group:{group}"])


@pytest.fixture
def page(web):
    from clearml import Task

    session = Task._get_default_session()
    hosts = {urlsplit(url).hostname for url in (web, session.host, session.get_files_server_host())}
    errors = []
    with reading.chromium(*hosts) as browser:
        # It draws only the charts that are in sight.
        context = browser.new_context(viewport={"width": 1500, "height": 7000}, locale="en-US")
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        context.add_cookies([{"name": "clearml_token_basic", "value": session.token, "url": web}])
        context.route(  # It asks its makers' site for news.
            lambda url: urlsplit(url).hostname not in (*hosts, None),
            lambda route: route.fulfill(json={}, headers={"access-control-allow-origin": "*"}),
        )
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        # Angular catches what a component throws, and logs it.
        page.on("console", lambda line: line.text.startswith("ERROR") and errors.append(line.text))
        tips = page.locator("sm-tip-of-the-day-modal")
        page.add_locator_handler(tips, lambda: page.keyboard.press("Escape"))
        yield page
    assert errors == []


def open_tab(page, task, tab):
    page.goto(task.get_output_log_web_page().removesuffix("log") + tab)


def charts(page, count):
    page.wait_for_function(f"({CHARTS})().length >= {count}")
    return page.evaluate(CHARTS)


def by_key(drawn):
    return {title.split(" - ")[0].split(" (")[0]: rest for title, *rest in drawn}


def test_each_plot_is_a_chart_of_its_own_with_its_axes(page, tasks):
    open_tab(page, tasks[0], "plots")
    assert by_key(charts(page, len(EVERY_KIND))) == EVERY_KIND


def test_each_debug_sample_loads(page, tasks):
    open_tab(page, tasks[0], "debugImages")
    for key in ("confidence", "counting", "mistakes", "summary", "tone"):
        page.locator("sm-debug-images mat-select").first.click()
        page.get_by_role("option", name=key).click()
        page.locator("sm-debug-image-snippet", has_text=key).or_(
            page.locator(f"sm-debug-image-snippet :is([src*='/{key}/'], iframe)")
        ).first.wait_for(state="attached")
        page.wait_for_function(IS_LOADED)


def test_the_other_tabs(page, tasks):
    open_tab(page, tasks[0], "scalars")
    assert by_key(charts(page, 1))["train"] == ["scatter", "Iterations"]
    for tab, text in {
        "hyper-params/hyper-param/General": "model/channels",
        "artifacts": "model",
        "execution": "every_kind.py",
        "general": "finished",
    }.items():
        open_tab(page, tasks[0], tab)
        page.get_by_text(text, exact=True).or_(page.get_by_text(f"/{text}")).first.wait_for()


def test_two_tasks_are_compared(page, tasks, web):
    ids = ",".join(task.id for task in tasks)
    compared = f"{web}/projects/{tasks[0].project}/compare-tasks;ids={ids}"
    page.goto(f"{compared}/metrics-plots")
    page.wait_for_function(f"({CHARTS})().some(chart => chart[1] == 'surface')")  # The last.
    drawn = {tuple(rest) for _, *rest in page.evaluate(CHARTS)}
    assert drawn == set(map(tuple, EVERY_KIND.values()))
    page.goto(f"{compared}/scalars/graph")
    assert "scatter" in [kind for _, kind, *_ in charts(page, 1)]


def test_a_users_own_figures(page, project):
    traces = {
        "fit/log": go.Scatter(y=[1, 100, 10_000]),
        "fit/words": go.Scatter(y=["a", "b"]),
        "heat": go.Heatmap(z=[[1, 2], [3, 4]]),
        "box": go.Box(y=[1, 2, 9]),
    }
    with Run("clearml", project=project) as run:
        for key, trace in traces.items():
            y = {"title": "y", "type": "log" if key == "fit/log" else "-"}
            run.log_figure(key, go.Figure(trace, {"xaxis_title": key, "yaxis": y}), 0)
        task = run.native("clearml")
    open_tab(page, task, "plots")
    assert by_key(charts(page, 4)) == {key: [t.type, key, "y"] for key, t in traces.items()}
    scales = page.locator(".js-plotly-plot").evaluate_all(
        "plots => plots.map(plot => plot._fullLayout.yaxis.type)"
    )
    assert sorted(scales) == ["category", "linear", "linear", "log"]
