"""State in Valkey or Redis, for several replicas. Its clock times every lease."""

import asyncio
import json
import re
from typing import Any

from cabida.core.errors import ConfigError
from cabida.store.remote_state import RemoteState
from cabida.store.state import State

MAX_CONNECTIONS = 16
_CAUSES = {
    "AuthenticationError": "Redis needs a password, or refused the one in `redis`.",
    "NoPermissionError": "Redis does not let the user in `redis` run cabida's commands.",
    "ReadOnlyError": "Redis is a read-only replica, and `redis` must name the primary.",
    "OutOfMemoryError": "Redis is out of memory.",
    "ClusterDownError": "The Redis cluster is down.",
}

# KEYS: a hash of amounts by lease, with their sum and what is spent or stranded; a sorted set of
# expiries. The braces in their names keep both on one node of a cluster.
_POOL = b"""
local operation, lease, amount = ARGV[1], 'lease:' .. ARGV[2], ARGV[3]
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1000000
local function number(field) return tonumber(redis.call('HGET', KEYS[1], field) or 0) end
local function forget(name)
  local held = redis.call('HGET', KEYS[1], name)
  if held and held ~= '0' then redis.call('HINCRBY', KEYS[1], 'held', '-' .. held) end
  redis.call('HDEL', KEYS[1], name)
  return held
end
local function hold()
  redis.call('HSET', KEYS[1], lease, amount)
  redis.call('HINCRBY', KEYS[1], 'held', amount)
end
local function expire()
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', now)) do
    local held = forget(name)
    if held and number('seeded') == 1 then redis.call('HINCRBY', KEYS[1], 'stranded', held) end
  end
  redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
end
if operation == 'hold' and ARGV[6] ~= '' then
  if number('seeded') == 0 or number('spent') < tonumber(ARGV[6]) then return 'unknown' end
end
if operation == 'acquire' or operation == 'hold' then
  expire()
  if number('spent') + number('held') + number('stranded') + amount > tonumber(ARGV[4]) then
    if operation == 'hold' then return 'full' end
    local first = redis.call('ZRANGE', KEYS[2], 0, 0, 'WITHSCORES')[2]
    return tostring(first and first - now or ARGV[5])
  end
  forget(lease)
  hold()
  redis.call('ZADD', KEYS[2], now + ARGV[5], lease)
  if operation == 'hold' then return 'held' end
elseif operation == 'amend' then
  if forget(lease) then hold() end
elseif operation == 'renew' then
  redis.call('ZADD', KEYS[2], 'XX', now + amount, lease)
elseif operation == 'release' then
  forget(lease)
  redis.call('ZREM', KEYS[2], lease)
  redis.call('HINCRBY', KEYS[1], 'spent', amount)
  return redis.call('HGET', KEYS[1], 'spent')
else
  redis.call('HSET', KEYS[1], 'seeded', 1)
  if tonumber(ARGV[2]) > number('spent') then redis.call('HSET', KEYS[1], 'spent', ARGV[2]) end
  if ARGV[3] ~= '' then
    expire()
    local stranded = 0
    for name, reserved in pairs(cjson.decode(ARGV[3])) do
      stranded = stranded + math.max(0, reserved - number('lease:' .. name))
    end
    redis.call('HSET', KEYS[1], 'stranded', string.format('%.0f', stranded))
  end
end
return '0'
"""
# KEYS: a hash of values by member; a sorted set of expiries.
_EXCHANGE = """
local now = tonumber(redis.call('TIME')[1])
for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', now)) do
  redis.call('HDEL', KEYS[1], name)
  redis.call('ZREM', KEYS[2], name)
end
redis.call('HDEL', KEYS[1], ARGV[1])
local others = redis.call('HVALS', KEYS[1])
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZADD', KEYS[2], now + ARGV[3], ARGV[1])
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, math.ceil(ARGV[3])) end
return others
"""


class RedisState(RemoteState):
    def __init__(self, address: str, stand_in: State | None = None) -> None:
        try:
            import redis.asyncio
        except ImportError:
            raise ConfigError("The `redis` setting needs cabida's `redis` extra.") from None
        faults = redis.RedisError, redis.exceptions.RedisClusterException
        super().__init__("Redis", faults, stand_in)
        self._address = re.sub("^valkey", "redis", address)
        try:
            self._client: Any = redis.asyncio.Redis.from_url(self._address)
        except ValueError:
            raise ConfigError("redis must be an address such as redis://HOST:6379/0.") from None
        self._pool_script = self._client.register_script(_POOL)
        self._exchange_script = self._client.register_script(_EXCHANGE)
        self._is_cluster: bool | None = None
        self._connecting = asyncio.Lock()
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS)

    async def _remote(self, operation: str, *arguments: Any) -> Any:
        if self._is_cluster is None:
            async with self._connecting:
                if self._is_cluster is None:
                    await self._connect()
        async with self._connections:
            return await self._send(operation, *arguments)

    async def _connect(self) -> None:
        """Ask the server whether it is a node of a cluster, which takes another client."""
        from redis.asyncio import RedisCluster, ResponseError

        try:
            is_cluster = bool((await self._client.info("cluster")).get("cluster_enabled"))
        except ResponseError:
            is_cluster = False  # Proxies and strict users forbid the question.
        if is_cluster:
            await self._client.aclose()
            self._client = RedisCluster.from_url(self._address)
        self._is_cluster = is_cluster

    def _explain(self, error: Exception) -> str:
        # A cluster's client wraps what its nodes said.
        for cause in (error, error.__cause__):
            if words := _CAUSES.get(type(cause).__name__):
                return words
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return "Redis's certificate is not trusted."
        if type(error).__name__ == "ResponseError":
            return f"Redis answered: {error}"
        return super()._explain(error)

    async def _send(self, operation: str, *arguments: Any) -> Any:
        if operation == "get_many":
            get = self._client.mget_nonatomic if self._is_cluster else self._client.mget
            return await get([f"cabida:note:{name}" for name in arguments[0]])
        if operation in ("set", "set_if_absent"):
            name, value, ttl = arguments
            key, life = f"cabida:note:{name}", max(1, int(ttl * 1000))
            if await self._client.set(key, value, px=life, nx=operation == "set_if_absent"):
                return value
            standing = await self._client.get(key)
            return value if standing is None else standing
        pool, *rest = arguments
        keys = [f"cabida:{{{pool}}}:amounts", f"cabida:{{{pool}}}:expiries"]
        if operation == "exchange":
            return await self._exchange_script(keys, rest, self._client)
        if operation == "spent_at_least" and rest[-1] is not None:
            rest[-1] = json.dumps(rest[-1])
        given = ["" if argument is None else argument for argument in rest]
        return (await self._pool_script(keys, [operation, *given], self._client)).decode()

    async def close(self) -> None:
        await self._client.aclose()
        await self._local.close()
