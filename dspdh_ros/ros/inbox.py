"""Subscriptions that follow their publishers' QoS, and that are read when the reader is ready."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from dspdh_ros.ros.conversion import message_type
from dspdh_ros.sensing.frames import COMPRESSED, image_topic


class _NeverReady(MutuallyExclusiveCallbackGroup):
    """Keeps a subscription out of the executor's wait set, so a fast topic wakes nothing."""

    def can_execute(self, entity: Any) -> bool:
        return False


class _Terms(NamedTuple):
    """What one subscription asks for."""

    topic: str
    kind: str
    latched: bool
    best_effort: bool


class Inbox:
    """Subscriptions whose QoS matches a topic's publishers. Without a callback, the messages wait for `take`.

    With `always_latched` it listens for latched and for volatile publishers, even before it has discovered them.
    """

    def __init__(
        self,
        node: Any,
        topic: str,
        kind: str,
        depth: int,
        callback: Callable[[Any], None] | None = None,
        always_latched: bool = False,
    ) -> None:
        self._node, self._kind, self._depth, self._callback = node, kind, depth, callback
        self._always_latched = always_latched
        self.topic: str = node.resolve_topic_name(topic)
        self.publishers = 0
        self._subscriptions: dict[_Terms, Any] = {}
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
        large images, so neither will do for all. Likewise a latched subscriber cannot hear a volatile publisher, and a
        volatile one misses what was latched, so a topic with both kinds gets two subscriptions.
        """
        routes = [(*route, self._publishers(*route)) for route in self._routes()]
        topic, kind, publishers = next((route for route in routes if route[2]), routes[0])
        self.publishers = len(publishers)
        if not publishers and self._subscriptions:
            return
        best_effort = {True: False, False: False} if self._always_latched else {} if publishers else {False: False}
        for offer in (publisher.qos_profile for publisher in publishers):
            latched = not self._callback and offer.durability == DurabilityPolicy.TRANSIENT_LOCAL
            best_effort[latched] = best_effort.get(latched) or offer.reliability == ReliabilityPolicy.BEST_EFFORT
        # The latched subscription comes first, since its messages may be older.
        wanted = [_Terms(topic, kind, latched, best_effort[latched]) for latched in sorted(best_effort, reverse=True)]
        for terms in self._subscriptions.keys() - wanted:
            self._node.destroy_subscription(self._subscriptions[terms])
        self._subscriptions = {terms: self._subscriptions.get(terms) or self._subscribe(terms) for terms in wanted}

    def _subscribe(self, terms: _Terms) -> Any:
        qos = QoSProfile(
            depth=self._depth,
            reliability=ReliabilityPolicy.BEST_EFFORT if terms.best_effort else ReliabilityPolicy.RELIABLE,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if terms.latched else DurabilityPolicy.VOLATILE,
        )
        group, callback = (None, self._callback) if self._callback else (_NeverReady(), lambda _: None)
        return self._node.create_subscription(
            message_type(terms.kind), terms.topic, callback, qos, callback_group=group
        )

    def take(self) -> list[Any]:
        """The messages that are waiting, oldest first. With two subscriptions, a message may come twice."""
        messages = []
        for subscription in self._subscriptions.values():
            with subscription.handle:
                for _ in range(self._depth):
                    if not (taken := subscription.handle.take_message(subscription.msg_type, False)):
                        break
                    messages.append(taken[0])
        return messages

    def close(self) -> None:
        """Unsubscribe."""
        while self._subscriptions:
            self._node.destroy_subscription(self._subscriptions.popitem()[1])


class ImageInbox(Inbox):
    """Takes a point cloud on the topic too, and falls back on a compressed copy when nobody publishes the image."""

    def _routes(self) -> list[tuple[str, str]]:
        if image_topic(self.topic) != self.topic:
            return [(self.topic, "sensor_msgs/CompressedImage")]
        copies = [(self.topic + suffix, "sensor_msgs/CompressedImage") for suffix in COMPRESSED]
        compressed = (self.topic, "sensor_msgs/CompressedImage")
        return [(self.topic, self._kind), (self.topic, "sensor_msgs/PointCloud2"), compressed, *copies]
