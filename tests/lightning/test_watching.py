import numpy as np
import PIL.Image
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.utilities import grad_norm

from runcast import RuncastWarning
from runcast.callbacks.lightning import LogHistograms, LogSamples, RunLogger
from support import lit
from support.processes import only_run


def fit(model, callback, **options):
    logger = RunLogger([])
    lit.trainer(logger, callbacks=[callback], **options).fit(model)
    logger.run.finish()
    return only_run()


@pytest.mark.parametrize(
    ("schedule", "options", "steps"),
    [
        ({}, {}, [3, 7]),
        ({"every_n_epochs": 2}, {}, [7]),
        ({"every_n_steps": 3}, {}, [2, 5]),
        ({"every_n_steps": 1, "every_n_epochs": 1}, {"accumulate_grad_batches": 2}, [0, 1, 2, 3]),
    ],
)
def test_samples_come_on_schedule_and_disturb_nothing(schedule, options, steps):
    def draw(module):
        assert not module.training
        assert not torch.is_grad_enabled()
        return {"noise": torch.rand(1, 4, 4), "words": "hello"}

    def random_state_after(callback):
        torch.manual_seed(0)
        lit.trainer(RunLogger([], dir="other"), callbacks=callback, **options).fit(lit.Model())
        return torch.rand(1)

    model = lit.Model()
    data = fit(model, LogSamples(draw, **schedule), **options)
    assert (
        [step for step, _ in data.images["noise"]] == [s for s, _ in data.texts["words"]] == steps
    )
    assert model.training
    assert random_state_after(LogSamples(draw, **schedule)) == random_state_after([])


def test_a_function_that_fails_stops_nothing():
    model = lit.Model()
    with pytest.warns(RuncastWarning, match="the samples 'samples': division by zero"):
        assert fit(model, LogSamples(lambda module: 1 / 0)).last_step == 7
    assert model.training


def test_histograms_and_norms_are_those_of_the_step():
    class Model(lit.Model):
        def training_step(self, batch):
            return (self.layer.weight * torch.tensor([3.0, 4.0])).sum() + 12 * self.layer.bias.sum()

    data = fit(Model(), LogHistograms(every_n_steps=4))
    assert data.metrics["gradients_norm/layer.weight"] == [(3, 5), (7, 5)]
    assert data.metrics["gradients_norm"] == [(3, 13), (7, 13)]
    assert data.media["gradients/layer.weight"][0].total == 7
    assert [event.step for event in data.media["weights/layer.bias"]] == [3, 7]


def test_with_several_optimizers_each_parameter_is_logged_once_on_the_loggers_axis():
    class Model(lit.Model):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False

        def training_step(self, batch):
            for scale, optimizer in enumerate(self.optimizers(), 1):
                self.zero_grad()
                self.manual_backward(scale * (self.layer.weight[0, 0] + self.layer.bias.sum()))
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD([parameter]) for parameter in self.parameters()]

    metrics = fit(Model(), LogHistograms(every_n_steps=4)).metrics
    assert metrics["gradients_norm/layer.weight"] == [(3, 1), (7, 1)]
    assert metrics["gradients_norm/optimizer_1"] == [(3, 2), (7, 2)]


def test_samples_may_have_a_range_of_their_own_and_numbers_beside_them():
    drawn = {"fakes": torch.tensor([[-1.0, 0.0, 1.0]]), "fid": torch.tensor(3.5)}
    data = fit(lit.Model(), LogSamples(lambda module: drawn, value_range=(-1, 1)), max_epochs=1)
    assert np.asarray(PIL.Image.open(data.images["fakes"][0][1])).tolist() == [[0, 128, 255]]
    assert data.metrics["fid"] == [(3, 3.5)]


def test_samples_wait_for_the_optimizer_while_gradients_accumulate():
    samples = LogSamples(lambda module: module.global_step, every_n_steps=1)
    data = fit(lit.Model(), samples, accumulate_grad_batches=3)  # An epoch has four batches.
    assert data.metrics["samples"] == [(0, 1), (1, 2), (2, 3), (3, 4)]


class Scaled(lit.Model):
    """Its gradient is (3, 4), in a layer whose name might pass for a loss's."""

    def __init__(self, is_fused, unscales=False):
        super().__init__()
        self.loss_head = torch.nn.Parameter(torch.ones(2))

    def training_step(self, batch):
        return (self.loss_head * torch.tensor([3.0, 4.0])).sum()

    def on_after_backward(self):
        if self.hparams.unscales:
            self.trainer.precision_plugin.scaler.unscale_(self.trainer.optimizers[0])

    def on_before_optimizer_step(self, optimizer):
        self.log_dict(grad_norm(self, 2))

    def configure_optimizers(self):
        return torch.optim.Adam([self.loss_head], fused=self.hparams.is_fused)


@pytest.mark.parametrize("model", [(False,), (True,), (True, True)], ids=str)
def test_scaled_gradients_are_logged_as_they_are_and_a_skipped_step_is_no_alarm(model, recwarn):
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**126, backoff_factor=2.0**-110)
    plugin = MixedPrecision("16-mixed", "cpu", scaler)
    data = fit(Scaled(*model), LogHistograms(1), plugins=[plugin], max_epochs=1)
    assert scaler.get_scale() == 65536
    assert data.metrics["grad_2.0_norm/loss_head"][0] == (0, np.inf)
    assert data.metrics["gradients_norm"] == [(1, 5), (2, 5), (3, 5)]
    assert [event.total for event in data.media["gradients/loss_head"]] == [7, 7, 7]
    assert len(data.metrics["weights_norm"]) == 4
    assert not data.alerts
    assert not [warning for warning in recwarn if warning.category is RuncastWarning]


class Overflowing(Scaled):
    bad = ()

    def training_step(self, batch):
        loss = super().training_step(batch) * (np.nan if self.global_step in self.bad else 1)
        self.log("train/loss", loss)
        return loss

    def val_dataloader(self):
        return self.train_dataloader()

    def validation_step(self, batch):
        self.log("val/loss", np.nan if "val" in self.bad else 1.0)


@pytest.mark.filterwarnings("ignore::runcast.RuncastWarning")
@pytest.mark.parametrize(
    ("bad", "precision", "alerts"),
    [
        ((0, 2), "16-mixed", []),
        ((1, 2, 3), "16-mixed", [(2, "train/loss is nan")]),
        (("val",), "16-mixed", [(3, "val/loss is nan")]),
        ((1,), "bf16-mixed", [(1, "train/loss is nan")]),
    ],
    ids=str,
)
def test_a_nan_loss_is_an_alarm_unless_the_scaler_gets_over_it(bad, precision, alerts):
    model = Overflowing(False)
    model.bad = bad
    scaler = torch.amp.GradScaler("cpu") if precision == "16-mixed" else None
    plugins = [MixedPrecision(precision, "cpu", scaler)]
    data = fit(model, LogHistograms(1), plugins=plugins, max_epochs=1)
    assert [(alert.step, alert.title) for alert in data.alerts] == alerts
    assert model.loss_head.isfinite().all() == (scaler is not None)
