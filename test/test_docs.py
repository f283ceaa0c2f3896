"""The reference pages against the code."""

import re
from dataclasses import fields

import pytest
import yaml
from support import ROOT

from dspdh_ros import Pose, Reason
from dspdh_ros.cell_file import CameraEntry, RobotEntry
from dspdh_ros.cli.main import parser
from dspdh_ros.evaluation.metrics import Metrics
from dspdh_ros.outputs.messages import TOPICS
from dspdh_ros.settings import CellSettings, NodeSettings, SafetySettings, Settings, StreamSettings, ViewSettings


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def test_every_parameter_stands_with_its_default_and_description():
    rows = {
        row[1]: row[2:] for line in page("node").splitlines() if (row := [c.strip(" `") for c in line.split("|")])[1:]
    }
    for group in (CellSettings, Settings, StreamSettings, SafetySettings, ViewSettings, NodeSettings):
        for entry in fields(group):
            assert rows[entry.name][0] == str(entry.default).lower().replace("()", "")
            assert entry.metadata["help"] in page("node")


def test_every_topic_stands_with_its_type():
    for topic, kind in TOPICS.items():
        assert f"| `{topic}` | {kind.partition('/')[2]} |" in page("node")


def test_the_commands_and_options_are_exactly_those_documented():
    commands = parser()._subparsers._group_actions[0].choices
    options = {flag for command in commands.values() for action in command._actions for flag in action.option_strings}
    assert set(re.findall(r"`(--[a-z-]+)", page("cli"))) == options - {"-h", "--help"}
    assert all(f"`dspdh {name}" in page("cli") for name in commands)


def test_every_pose_field_and_metric_is_explained(xarm7):
    assert not [field.name for field in fields(Pose) if f"`{field.name}`" not in page("api")]
    assert not [key for key in Metrics(xarm7).summary() if f"`{key}`" not in page("evaluation")]


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/cameras/*.yaml")), ids=lambda path: path.stem)
def test_each_preset_is_valid_and_documented(path):
    values = yaml.safe_load(path.read_text())["/**"]["ros__parameters"]
    topics = NodeSettings(values.pop("depth_topic"), values.pop("info_topic"))
    (row,) = (line for line in page("cameras").splitlines() if line.startswith(f"| `{path.stem}` "))
    rectified = {"true": "yes", "false": "no"}[StreamSettings(**values).rectified]
    assert f"| `{topics.depth_topic}` | `{topics.info_topic}` | {rectified} |" in row


def test_every_message_in_troubleshooting_is_one_that_the_code_gives():
    source = re.sub(r'"\s+f?"', "", "".join(path.read_text("utf-8") for path in ROOT.glob("dspdh_ros/**/*.py")))
    cells = re.findall(
        r"^\| (?!Message)([^|]+) \|", page("troubleshooting").partition("## Nothing arrives")[2], re.MULTILINE
    )
    phrases = [phrase.strip() for cell in cells for phrase in re.split("[;…]", cell)]
    assert len(phrases) > 40 and not [phrase for phrase in phrases if phrase not in source]


def test_every_reason_and_every_key_of_a_cell_file_is_explained():
    for reason in Reason:
        assert f"| `{reason}` | {reason.advice} |".lower() in page("troubleshooting").lower()
    keys = {field.name for entry in (CameraEntry, RobotEntry, StreamSettings) for field in fields(entry)}
    assert not [key for key in keys - {"name", "stream"} if f"`{key}`" not in page("cells")]


@pytest.mark.slow
def test_the_api_examples_run(film, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    moments = film[1][:10]
    names = {"frames": [(moment.seconds, moment.depth) for moment in moments], "encoders": moments[-1].scene.positions}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page("api"), re.DOTALL)), names)
    assert capsys.readouterr().out.splitlines()[-2:] == ["True (424, 512) inf True", "{}"]


def test_links_lead_somewhere():
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", path.read_text("utf-8"))
        ):
            target = target or path.name
            assert (path.parent / target).exists(), f"{path.name}: {target}"
            if anchor:
                assert f"# {anchor.replace('-', ' ')}\n" in (path.parent / target).read_text("utf-8").lower().replace(
                    "`", ""
                ).replace("-", " ")
