"""Subscriptions that follow their publishers' QoS, and that are read when the reader is ready."""

from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from dspdh_ros.ros.conversion import message_type
from dspdh_ros.sensing.frames import COMPRESSED, image_topic


class _NeverReady(MutuallyExclusiveCallbackGroup):
    """Keeps a subscription out of the executor's wait set, so a fast topic wakes nothing."""

    def can_execute(self, entity: Any) -> bool:
        return False


class Inbox:
    """A subscription whose QoS matches its publishers'. Without a callback, its messages wait for `take`."""

    def __init__(
        self, node: Any, topic: str, kind: str, depth: int, callback: Callable[[Any], None] | None = None
    ) -> None:
        self._node, self._kind, self._depth, self._callback = node, kind, depth, callback
        self.topic: str = node.resolve_topic_name(topic)
        self.publishers = 0
        self._subscription: Any = None
        self._subscribed_as: tuple[Any, ...] = ()
        self.match()

    def _routes(self) -> list[tuple[str, str]]:
        """Topics and types that may carry the data, best first."""
        return [(self.topic, self._kind)]

    def _publishers(self, topic: str, kind: str) -> list[Any]:
        name = "/" + kind.rpartition("/")[2]
        return [info for info in self._node.get_publishers_info_by_topic(topic) if info.topic_type.endswith(name)]

    def match(self) -> None:
        """Subscribe again if the publishers call for it.

        A reliable subscriber cannot hear a best-effort driver, and a best-effort one loses a reliable driver's
        large images, so neither will do for all.
        """
        routes = [(*route, self._publishers(*route)) for route in self._routes()]
        topic, kind, publishers = next((route for route in routes if route[2]), routes[0])
        offers = [publisher.qos_profile for publisher in publishers]
        self.publishers = len(publishers)
        if not offers and self._subscription:
            return
        best_effort = any(offer.reliability == ReliabilityPolicy.BEST_EFFORT for offer in offers)
        latched = (
            bool(offers)
            and not self._callback
            and all(o.durability == DurabilityPolicy.TRANSIENT_LOCAL for o in offers)
        )
        if (topic, kind, best_effort, latched) != self._subscribed_as:
            self.close()
            qos = QoSProfile(
                depth=self._depth,
                reliability=ReliabilityPolicy.BEST_EFFORT if best_effort else ReliabilityPolicy.RELIABLE,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
            )
            group, callback = (None, self._callback) if self._callback else (_NeverReady(), lambda _: None)
            self._subscription = self._node.create_subscription(
                message_type(kind), topic, callback, qos, callback_group=group
            )
            self._subscribed_as = topic, kind, best_effort, latched

    def take(self) -> list[Any]:
        """The messages that are waiting, oldest first."""
        subscription = self._subscription
        messages: list[Any] = []
        with subscription.handle:
            while len(messages) < self._depth and (
                taken := subscription.handle.take_message(subscription.msg_type, False)
            ):
                messages.append(taken[0])
        return messages

    def close(self) -> None:
        """Unsubscribe."""
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None


class ImageInbox(Inbox):
    """Takes a point cloud on the topic too, and falls back on a compressed copy when nobody publishes the image."""

    def _routes(self) -> list[tuple[str, str]]:
        if image_topic(self.topic) != self.topic:
            return [(self.topic, "sensor_msgs/CompressedImage")]
        copies = [(self.topic + suffix, "sensor_msgs/CompressedImage") for suffix in COMPRESSED]
        compressed = (self.topic, "sensor_msgs/CompressedImage")
        return [(self.topic, self._kind), (self.topic, "sensor_msgs/PointCloud2"), compressed, *copies]
