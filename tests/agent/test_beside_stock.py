"""One job with `Task.init` and with runcast, compared through the calls that the pages make."""

from pathlib import Path

from support.clearml_agent import task_of
from support.clearml_runs import call
from support.processes import python, script

JOB = """
    import argparse, numpy as np
    {imports}
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--config")
    args = parser.parse_args()
    {start}
    print("training")
    for step in range(3):
        image = np.full((2, 2, 3), 200, np.uint8)
        {log}
    {save}
"""
STOCK = JOB.format(
    # `Task.init` would otherwise ask ClearML's own site for a newer version.
    imports="from clearml import OutputModel, Task"
    "; from clearml.utilities.check_updates import CheckPackageUpdates"
    "; CheckPackageUpdates._package_version_checked = True",
    start="task = Task.init({project!r}, 'digits', output_uri=True, auto_resource_monitoring=False)"
    "; task.connect({{'depth': 2}}); task.connect_configuration(args.config, args.config)",
    log="task.logger.report_scalar('train', 'loss', step / 2, step)"
    "; task.logger.report_image('samples', 'one', step, image=image)",
    save="OutputModel(task, name='digits - w', framework='PyTorch')"
    ".update_weights('w.pt', auto_delete_file=False)",
)
OURS = JOB.format(
    imports="import runcast",
    start="run = runcast.Run('clearml', project={project!r}, name='digits')"
    "; run.log_hparams({{'depth': 2}})",
    log="run.log_metrics({{'train/loss': step / 2}}, step)"
    "; run.log_image('samples/one', image, step)",
    save="run.log_checkpoint('w.pt', 2)",
)


def page_of(source, project):
    from clearml import Task

    Path("w.pt").write_text("weights")
    Path("net.yaml").write_text("width: 3\n")
    python(script(source.format(project=project), "train.py"), "--lr=0.5", "--config=net.yaml")
    [native] = Task.get_tasks(project_name=project)
    task, query = task_of(native.id), [{"task": native.id, "metric": "samples"}]
    scalars = call("events.get_task_events", task=native.id, event_type="training_stats_scalar")
    losses = (event for event in scalars["events"] if event["metric"] == "train")
    log = call("events.get_task_log", task=native.id, navigate_earlier=False)["events"]
    [samples] = call("events.debug_images", metrics=query, iters=10)["metrics"]
    [model] = native.get_models()["output"]
    details = ("hostname", "OS", "python_version", "cpu_cores", "memory_gb", "progress")
    return {
        "header": (task["name"], task["type"], task["status"]),
        "script": task["script"]["entry_point"].split()[0],
        "parameters": native.get_parameters(),
        "configuration": native.get_configuration_objects(),
        "details": [name for name in details if name in task["runtime"]],
        "loss": sorted((e["metric"], e["variant"], e["iter"], e["value"]) for e in losses),
        "samples": [iteration["iter"] for iteration in samples["iterations"]],
        "model": (model.name, model.framework, Path(model.get_local_copy()).read_text()),
        "console": any("training" in line["msg"] for line in log),
    }


def test_our_task_shows_what_a_stock_one_does(project):
    stock, ours = page_of(STOCK, f"{project}-stock"), page_of(OURS, project)
    assert set(ours.pop("details")) >= set(stock.pop("details"))
    assert ours == stock
