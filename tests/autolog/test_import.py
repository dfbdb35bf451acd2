from pathlib import Path

import numpy as np
import tensorboardX
import visualdl

from support import trackers
from support.processes import cli, only_run

TIME = 1_600_000_000


def write_visualdl(name, steps):
    with visualdl.LogWriter("logs/ocr", file_name=name) as writer:
        writer.add_hparams({"lr": 0.5}, [])
        for step in steps:
            writer.add_scalar("train/loss", step / 2, step, walltime=(TIME + step) * 1000)
    return Path("logs/ocr", name)


def tear(file):
    whole = file.read_bytes()
    file.write_bytes(whole[:-3])
    return whole


def test_visualdl_files_become_one_run_and_a_second_import_adds_only_the_new(project):
    def imported():
        return cli("import", "logs", "--to", "clearml", "--project", project).stderr

    write_visualdl("vdlrecords.1.log", [0, 1])
    last = write_visualdl("vdlrecords.2.log", [2, 3])
    whole = tear(last)
    assert "torn" in imported()
    seen = trackers.CLEARML.read(project)
    assert (seen.name, seen.status, seen.hparams) == ("ocr", "completed", {"lr": 0.5})
    assert seen.scalars == {"train/loss": [(0, 0), (1, 0.5), (2, 1)]}
    times = [event["timestamp"] for event in seen.native._get_all_events(max_events=10)]
    assert times == [(TIME + step) * 1000 for step in range(3)]

    journal = only_run(project).dir / "journal.bin"
    before = journal.read_bytes()
    assert "0 new points" in imported()
    assert journal.read_bytes() == before

    last.write_bytes(whole)
    assert "1 new points" in imported()
    assert trackers.CLEARML.read(project).steps("train/loss") == [0, 1, 2, 3]
    assert len(only_run(project).metrics["train/loss"]) == 4


def test_repeated_steps_are_kept_and_told_of():
    write_visualdl("vdlrecords.1.log", [0, 1, 2])
    write_visualdl("vdlrecords.2.log", [1, 2, 3])
    told = cli("import", "logs").stderr
    assert "2 of 6 points repeat a step" in told
    assert "--stitch" in told
    assert len(only_run().metrics["train/loss"]) == 6


def test_tensorboard_folders_become_runs_and_ours_are_left_alone():
    from tensorboard.summary import Writer

    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    for step in (1, 2):
        with tensorboardX.SummaryWriter("runs/x", filename_suffix=f".{step}") as writer:
            writer.add_image("image", pixels, step, dataformats="HWC")
            writer.add_text("note", "hello", step)
            writer.add_scalar("loss", 1, step, TIME)
            writer.add_scalar("loss", 1, step, TIME)  # Equal points are still two.
    tear(max(Path("runs/x").iterdir(), key=lambda file: file.suffix))
    tensors = Writer("runs/tensors")
    tensors.add_scalar("loss", 0.25, 9, wall_time=TIME)
    tensors.close()

    for _ in range(2):
        cli("import", "runs", "--to", "visualdl")
    of_tensors, classic = trackers.VISUALDL.runs("default")
    assert of_tensors.scalars == {"loss": [(9, 0.25)]}
    assert classic.scalars == {"loss": [(1, 1), (1, 1), (2, 1)]}
    assert {record.timestamp for record in classic.native.get_data("scalar", "loss")} == {
        TIME * 1000
    }
    assert classic.texts == {"note": [(1, "hello"), (2, "hello")]}
    assert np.array_equal(dict(classic.images["image"])[2], pixels)


def test_a_folder_with_no_logs_is_an_error():
    assert "no VisualDL or TensorBoard log" in cli("import", ".", "--to=visualdl", code=1).stderr


def test_stitching_lets_the_later_files_points_win_also_in_a_second_import():
    def job(name, value, steps, time):
        with tensorboardX.SummaryWriter("logs", filename_suffix=name) as writer:
            for step in steps:
                writer.add_scalar("loss", value, step, walltime=time + step)
                if step % 2 == 0:
                    writer.add_scalar("val", value, step // 2, walltime=time + step)

    def stitched():
        cli("import", "logs", "--stitch", "--to=visualdl")
        scalars = trackers.VISUALDL.read("default").scalars
        assert scalars == only_run().metrics
        return {key: "".join(str(int(v)) for _, v in points) for key, points in scalars.items()}

    job("z", 1, range(8), 1000)
    job("y", 2, range(4, 7), 2000)
    assert stitched() == {"loss": "1111222", "val": "1122"}
    job("x", 3, range(6, 10), 3000)
    assert stitched() == stitched() == {"loss": "1111223333", "val": "11233"}
