"""Configuration files of a cloned task."""

import json
from pathlib import Path

from support.clearml_runs import edited_clone, original, results
from support.processes import script

JOB = """
    import json, pathlib, runcast, argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--splits", nargs="+", default={splits!r})
    parser.add_argument("--scores", default={scores!r})
    args = parser.parse_args()
    with runcast.Run("clearml", config_files="split.json") as run:
        run.log_metrics(values := json.loads(pathlib.Path(args.splits[0]).read_text()))
    pathlib.Path(args.scores).write_text(json.dumps(values))
"""


def job(kind=list):
    (split := Path("split.json").absolute()).write_text('{"n": 1}')
    (scores := Path("scores.json").absolute()).write_text("{}")
    return script(JOB.format(splits=kind([str(split)]), scores=str(scores))), str(split)


def test_an_edit_reaches_a_default_list_and_an_output_stays_where_it_belongs(project, agent):
    source, split = job()
    clone = edited_clone(original(project, source), configs={split: '{"n": 9}'})
    Path("scores.json").unlink()
    assert "RuncastWarning" not in agent.run(clone.id)
    assert results(clone)[0] == json.loads(Path("scores.json").read_text()) == {"n": 9}
    assert sorted(path.name for path in Path().glob("*.json")) == ["scores.json", "split.json"]


def test_an_edited_file_that_the_script_did_not_read_is_named(project, agent):
    source, split = job(tuple)
    clone = edited_clone(original(project, source), configs={split: '{"n": 9}'})
    assert f"the edit of Configuration/{split} is not applied" in agent.run(clone.id)
    assert (results(clone)[0], clone.get_configuration_object(split)) == ({"n": 1}, '{"n": 1}')
