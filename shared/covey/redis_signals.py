"""Signals between the processes of a cluster."""

import asyncio
import logging
import time
from typing import Any, cast

from pydantic_core import from_json
from redis import RedisError
from redis.asyncio import Redis

from covey.batching import Batcher
from covey.errors import ConfigError
from covey.redaction import describe
from covey.signals import Script, Signals, Topic
from covey.text import dump

log = logging.getLogger(__name__)


class RedisSignals(Signals):
    def __init__(self, url: str) -> None:
        super().__init__()
        try:
            self._redis = Redis.from_url(url, socket_connect_timeout=3, socket_timeout=5, socket_keepalive=True)
            self._redis.connection_pool.make_connection()
        except (TypeError, ValueError, RedisError) as error:
            raise ConfigError(f"COVEY_REDIS_URL cannot be used: {describe(error)}") from None
        # Channels are shared by all of a server's databases.
        self._prefix = f"covey:{self._redis.get_connection_kwargs().get('db', 0)}:"
        self._outbox: Batcher[tuple[Topic, str, float | None], None] = Batcher(self._publish, limit=10_000)
        self._subscriber: asyncio.Task[None] | None = None

    def send(self, topic: Topic, message: Any, *, keep_until: float | None = None) -> None:
        self._outbox.submit((topic, dump(message), keep_until))

    async def _publish(self, messages: list[tuple[Topic, str, float | None]]) -> list[None]:
        pipeline = self._redis.pipeline(transaction=False)
        for topic, message, keep_until in messages:
            pipeline.publish(self._prefix + topic, message)
            if keep_until:
                pipeline.zadd(self._prefix + topic, {message: keep_until})
                pipeline.zremrangebyscore(self._prefix + topic, 0, time.time())
        try:
            await pipeline.execute()
        except (RedisError, OSError) as error:
            log.debug("Dropped %d signals: %s", len(messages), describe(error))
        return [None] * len(messages)

    def script(self, source: str, key: str) -> Script:
        script = self._redis.register_script(source)

        async def run(*arguments: Any) -> Any:
            try:
                return await script([self._prefix + key], arguments)
            except RedisError as error:
                raise OSError(describe(error)) from None

        return run

    async def start(self) -> None:
        subscribed = asyncio.Event()
        self._subscriber = asyncio.create_task(self._subscribe(subscribed))
        await subscribed.wait()

    async def _subscribe(self, tried: asyncio.Event) -> None:
        topics = {(self._prefix + topic).encode(): topic for topic in self._listeners}
        while True:
            try:
                async with self._redis.pubsub(ignore_subscribe_messages=True) as pubsub:
                    await pubsub.subscribe(*topics)
                    for channel, topic in topics.items():
                        for kept in await self._redis.zrangebyscore(channel, time.time(), "+inf"):
                            self._deliver(topic, from_json(cast(bytes, kept)))
                    tried.set()
                    while True:
                        if message := await pubsub.get_message(timeout=None):
                            self._deliver(topics[message["channel"]], from_json(message["data"]))
            except (RedisError, OSError) as error:
                log.warning("Redis is not available: %s", describe(error))
                tried.set()
                await asyncio.sleep(1)

    async def trouble(self) -> str | None:
        try:
            async with asyncio.timeout(2):
                await self._redis.ping()
        except (RedisError, OSError) as error:
            return f"Redis is not available: {describe(error)}"
        return None

    async def close(self) -> None:
        if self._subscriber:
            self._subscriber.cancel()
            await asyncio.wait([self._subscriber], timeout=1)
        await self._outbox.close(grace=1)
        await self._redis.aclose()
