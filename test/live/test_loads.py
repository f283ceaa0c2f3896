"""Attaching and detaching loads over real topics."""

import json

import pytest
from rclpy.qos import DurabilityPolicy, QoSProfile
from rig import xarm_cell
from std_msgs.msg import String

from dspdh_ros import Monitor
from dspdh_ros.ros.loads import LoadTopics

pytestmark = pytest.mark.slow


def test_every_request_is_answered_and_a_bad_one_changes_nothing(probe):
    monitor, answers = Monitor(xarm_cell(robots=2)), []
    loads = LoadTopics(probe.node, monitor, 1, "/cell/right")
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    probe.node.create_subscription(
        String, "/cell/right/attached", lambda m: answers.append(json.loads(m.data)), latched
    )
    topics = {name: probe.advertise(f"/cell/right/{name}", "std_msgs/String", 5) for name in ("attach", "detach")}
    probe.wait(lambda: answers and all(topic.get_subscription_count() for topic in topics.values()), "the topics")

    def ask(topic, text):
        answers.clear()
        topics[topic].publish(String(data=text))
        probe.wait(lambda: answers, "an answer")
        return answers[0]

    assert ask("attach", "part: {link: link7, box: [0.1, 0.07, 0.08]}") == {"attached": ["part"], "error": ""}
    assert (monitor.attached(0), monitor.attached(1)) == ([], ["part"])
    for topic, text, cause in (
        ("attach", "part: {link: link7, box: [100, 70, 80]}", "in metres"),
        ("attach", "part: {link: ", "not valid YAML"),
        ("attach", "link: link7\nsphere: 0.1", "one load at a time"),
        ("detach", "prat", "no load is named 'prat'"),
        ("detach", "", "no load is named ''"),
    ):
        answer = ask(topic, text)
        assert answer["attached"] == ["part"] and cause in answer["error"]
    assert ask("detach", " part\n")["attached"] == [] and ask("attach", "part")["attached"] == ["part"]
    loads.close()
    probe.wait(lambda: not topics["attach"].get_subscription_count(), "the topics to close")
