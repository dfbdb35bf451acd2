import logging
import signal
from argparse import Namespace
from pathlib import Path

import numpy as np
import paddle
import pytest
import yaml
from omegaconf import OmegaConf
from yacs.config import CfgNode

from runcast import Run, RuncastError, read
from support import trackers
from support.experiment import Line, Moved, config
from support.processes import only_run


def trained(settings, kind=Line, options=(), **args):
    experiment = kind(settings, Namespace(**{"output": "out", **args}), **dict(options))
    experiment.setup()
    experiment.run()
    return experiment


def saves(output="out"):
    return sorted(path.stem for path in Path(output, "checkpoints").glob("*.pdparams"))


def seen(output="out"):
    return trackers.TENSORBOARD.read("default", f"{output}/runs")


@pytest.mark.parametrize("kind", [dict, CfgNode, OmegaConf.create])
def test_it_follows_the_config_and_fills_the_output_folder(kind):
    handlers = [signal.getsignal(signal.SIGINT)]
    experiment = trained(kind(config()), output="deep/out", device="cpu", nprocs=1)

    assert seen("deep/out").steps("loss") == [1, 2, 3, 4, 5, 6]
    assert seen("deep/out").scalars["epoch"] == [(3, 2), (6, 3)]
    assert seen("deep/out").hparams["training/save_interval"] == 4
    assert saves("deep/out") == ["step-4", "step-6"]
    assert yaml.safe_load(Path("deep/out/config.yaml").read_text()) == config()
    assert Path("deep/out/worker_0.log").read_text().count("rank 0 did") == 6
    assert experiment.train_loader.batch_sampler.epoch == 3
    assert read(experiment.tracker.dir).status == "finished"
    assert [signal.getsignal(signal.SIGINT)] == handlers


def test_a_resume_trains_as_if_it_had_never_stopped():
    whole = trained(config(10), output="whole")
    first, second = trained(config(4)), trained(config(10))
    assert first.tracker.id == second.tracker.id
    assert seen().scalars == seen("whole").scalars
    np.testing.assert_array_equal(second.model.weight, whole.model.weight)


@pytest.mark.parametrize(("path", "output"), [("step-4", "out"), ("step-4.pdparams", "elsewhere")])
def test_checkpoint_path_rewinds_the_same_run(path, output):
    first = trained(config(4))
    first.tracker.log_metrics({"loss": 0}, 8)
    first.tracker.finish("interrupted")
    second = trained(config(5), output=output, checkpoint_path=f"out/checkpoints/{path}")
    assert second.tracker.dir == first.tracker.dir
    assert seen().steps("loss") == [1, 2, 3, 4, 5]
    assert trained(config(0), output=output).iteration == 5


@pytest.mark.parametrize("output", ["out", "elsewhere"])
def test_an_earlier_checkpoint_of_a_finished_run_forks_it(output):
    first = trained(config(8))
    before = {path: path.read_bytes() for path in Path("out").glob("c*/*")}
    settings = Path("out/config.yaml").read_text()
    fork = trained(config(9), output=output, checkpoint_path="out/checkpoints/step-4")
    assert {path: path.read_bytes() for path in before} == before
    assert (Path("out/config.yaml").read_text(), read(first.tracker.dir).last_step) == (settings, 8)
    assert read(fork.tracker.dir).parent.step == 4

    again = trained(config(10), output=output, checkpoint_path=fork.checkpoint_dir)
    assert (again.tracker.dir, again.checkpoint_dir) == (fork.tracker.dir, fork.checkpoint_dir)
    assert [step for step, _ in read(fork.tracker.dir).metrics["loss"]] == list(range(1, 11))


def test_another_id_leaves_the_checkpoints_run_alone():
    first = trained(config(8))
    branch = trained(config(5), options={"id": "branch"}, checkpoint_path="out/checkpoints/step-4")
    assert read(first.tracker.dir).last_step == 8
    assert [step for step, _ in read(branch.tracker.dir).metrics["loss"]] == [5]


@pytest.mark.parametrize("has_index", [True, False])
def test_parakeets_folders_load(has_index):
    source = trained(config(4), output="source")
    for step in (9, 10):
        paddle.save(source.model.state_dict(), f"out/checkpoints/step-{step}.pdparams")
        paddle.save(source.optimizer.state_dict(), f"out/checkpoints/step-{step}.pdopt")
    index = Path("out/checkpoints/checkpoint")
    if has_index:
        index.write_text("model_checkpoint_path: step-10")
        Path("out/checkpoints/step-11.pdparams").write_bytes(b"half written")

    loaded = trained(config(10))
    np.testing.assert_array_equal(loaded.model.weight, source.model.weight)
    assert loaded.rate.last_epoch == 4
    trained(config(12))
    assert index.read_text() == "model_checkpoint_path: step-12"


def test_a_save_that_fails_leaves_the_last_one_to_resume_from():
    class Unsaveable(Line):
        def valid(self):
            if self.iteration == 6:
                self.optimizer.state_dict = lambda: 1 / 0

    with pytest.raises(ZeroDivisionError):
        trained(config(), Unsaveable)
    assert saves() == ["step-4"]
    assert only_run(root="out/runs").status == "failed"
    assert "ZeroDivisionError" in Path("out/worker_0.log").read_text()
    trained(config())
    assert seen().steps("loss") == [1, 2, 3, 4, 5, 6]


def test_the_scaler_is_restored():
    class Scaled(Line):
        def setup_model(self):
            super().setup_model()
            self.scaler = paddle.amp.GradScaler(init_loss_scaling=self.args.scale)
            self.scaler._enable = True  # Paddle switches it off on a CPU.
            self.scaler._scale = paddle.to_tensor([self.args.scale])
            for name in ("incr_ratio", "decr_ratio", "incr_every_n_steps", "incr_count"):
                setattr(self.scaler, f"_{name}", 2)
            for name in ("decr_every_n_nan_or_inf", "decr_count", "use_dynamic_loss_scaling"):
                setattr(self.scaler, f"_{name}", 1)

    trained(config(1), Scaled, scale=64.0)
    assert trained(config(1), Scaled, scale=2.0).scaler.state_dict()["scale"] == 64


def test_the_visualizer_takes_visualdls_keywords_and_knows_the_iteration():
    class Watched(Line):
        def valid(self):
            self.visualizer.add_scalar(tag="named", value=1, step=50)
            self.visualizer.add_scalar("bare", 1)
            self.visualizer.add_image("map", img=np.zeros((4, 5, 3)), step=2, dataformats="HWC")

    trained(config(3), Watched)
    assert (seen().steps("named"), seen().steps("bare")) == ([50], [3])
    assert [(step, image.shape) for step, image in seen().images["map"]] == [(2, (4, 5, 3))]


def test_log_model_uploads_the_last_save_to_a_given_run(project):
    with Run("clearml", project=project) as run:
        trained(config(), options={"run": run, "log_model": True})
        assert read(run.dir).status == "running"
    [model] = trackers.CLEARML.read(project).models
    assert model.files["step-6.pdparams"] == Path("out/checkpoints/step-6.pdparams").read_bytes()


@pytest.mark.parametrize(
    ("settings", "args", "message"),
    [
        ({"training": {"max_iteration": 1}}, {}, "config.training.valid_interval is missing"),
        (config("1e3"), {}, "max_iteration is '1e3'"),
        (config(runcast={"projetc": "x"}), {}, "Did you mean 'project'"),
        (config(), {"output": None}, "args.output is missing"),
        (config(), {"nprocs": 2}, "Start it with launch"),
        (config(), {"checkpoint_path": "nowhere"}, "no checkpoint at nowhere"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(settings, args, message):
    with pytest.raises((ValueError, RuncastError), match=message):
        trained(settings, **args)
    assert not list(Path().iterdir())


def test_an_empty_loader_is_named():
    class Starved(Line):
        def setup_dataloader(self):
            self.train_loader = []

    with pytest.raises(RuncastError, match="train_loader is empty"):
        trained(config(), Starved)


@pytest.mark.parametrize("is_parallel", [False, True])
def test_setup_calls_parakeets_hooks_in_their_order(is_parallel):
    hooks = ["init_parallel", "setup_output_dir", "dump_config", "setup_visualizer"]
    hooks += ["setup_logger", "setup_checkpointer", "setup_dataloader", "setup_model"]
    called = []
    overrides = {hook: lambda self, hook=hook: called.append(hook) for hook in hooks}
    kind = type("Noting", (Line,), {**overrides, "parallel": is_parallel})
    kind(config(), Namespace(output="out")).setup()
    assert called == (hooks if is_parallel else hooks[1:])


def test_the_folders_and_the_resumed_run_are_known_before_setup():
    first = trained(config(4))
    second = Line(config(), Namespace(output="out"))
    assert (second.output_dir, second.checkpoint_dir) == (first.output_dir, first.checkpoint_dir)
    assert second.tracker.dir == first.tracker.dir


def test_an_overrides_output_dir_gets_everything_and_needs_no_args_output():
    class Elsewhere(Line):
        def setup_output_dir(self):
            self.output_dir = Path("mine")

    trained(config(4), Elsewhere, output=None)
    trained(config(6), Elsewhere, output=None)
    assert (saves("mine"), seen("mine").steps("loss")) == (["step-4", "step-6"], [1, 2, 3, 4, 5, 6])
    assert yaml.safe_load(Path("mine/config.yaml").read_text()) == config(6)
    assert Path("mine/worker_0.log").read_text().count("rank 0 did") == 6
    assert [path.name for path in Path().iterdir()] == ["mine"]


def test_an_overrides_folders_resume_their_own_run_and_not_that_of_args_output():
    other = trained(config(8))
    first, second = trained(config(4), Moved), trained(config(6), Moved)
    assert first.tracker.dir == second.tracker.dir
    assert first.tracker.id != other.tracker.id
    assert sorted(path.stem for path in Path("saves").glob("*.pdparams")) == ["step-4", "step-6"]
    assert seen("out/moved").steps("loss") == [1, 2, 3, 4, 5, 6]
    assert seen().steps("loss") == list(range(1, 9))


def test_an_overrides_visualizer_and_logger_are_used(caplog):
    from visualdl import LogReader, LogWriter

    class Own(Line):
        def setup_visualizer(self):
            self.visualizer = LogWriter(str(self.output_dir / "own"))

        def setup_logger(self):
            self.logger = logging.getLogger("own")

        def train_batch(self):
            self.visualizer.add_scalar("x", 1.0, self.iteration)

    with caplog.at_level(logging.INFO, "own"):
        experiment = trained(config(2), Own)
    [file] = Path("out/own").iterdir()
    assert [point.id for point in LogReader(file_path=str(file)).get_data("scalar", "x")] == [1, 2]
    experiment.visualizer.close()
    assert f"Saved {experiment.checkpoint_dir / 'step-2'}." in caplog.messages
    assert not Path("out/worker_0.log").exists()
