"""Redis, for workers that must go on after an outage."""

from typing import Any

from kombu.transport import redis, virtual


class _QoS(redis.QoS):
    """Kombu counts a message whose ack met an outage as still in hand, and so would never take another."""

    def ack(self, delivery_tag: Any) -> None:
        try:
            super().ack(delivery_tag)
        except Exception:
            virtual.QoS.ack(self, delivery_tag)
            raise


class _Channel(redis.Channel):
    QoS = _QoS


class Transport(redis.Transport):
    Channel = _Channel
