"""Locks on file paths, which keep parallel steps on one branch from editing the same files.

A lock has no timeout. With each decision, the orchestrator states all the locks that the task's log
calls for. So the table follows the log, and the next decision refills an emptied Redis.
"""

import hashlib
from collections.abc import Mapping, Sequence

import msgspec

from patchmesh_bus.connections import RedisStore

Table = dict[str, tuple[str, ...]]

_SCRIPT = """
local task, seq, wanted = ARGV[1], tonumber(ARGV[2]), cjson.decode(ARGV[3])
local function within(path, folder)
  return folder == '' or (path .. '/'):lower():sub(1, #folder + 1) == (folder .. '/'):lower()
end
local taken = {}
local function take(paths) for _, path in ipairs(paths) do taken[#taken + 1] = path end end
local rows = redis.call('HGETALL', KEYS[1])
for i = 1, #rows, 2 do
  local row = cjson.decode(rows[i + 1])
  if rows[i] ~= task then
    for _, paths in pairs(row.held) do take(paths) end
  elseif row.seq > seq then
    return rows[i + 1]
  end
end
local held = {}
for _, lock in ipairs(wanted) do
  local free = true
  for _, path in ipairs(lock[2]) do
    for _, other in ipairs(taken) do
      free = free and not within(path, other) and not within(other, path)
    end
  end
  if free then
    held[lock[1]] = lock[2]
    take(lock[2])
  end
end
local row = cjson.encode({seq = seq, held = held})
redis.call('HSET', KEYS[1], task, row)
-- Keep an empty row for a while, so that an orchestrator with an older seq is still refused.
if #taken == 0 then redis.call('EXPIRE', KEYS[1], 3600) else redis.call('PERSIST', KEYS[1]) end
return row
"""


class _Row(msgspec.Struct):
    held: Table


class Locks:
    """The lock tables: one Redis hash for each branch, with a row for each task."""

    def __init__(self, store: RedisStore) -> None:
        self._store = store

    async def hold(
        self, repo: str, branch: str, task: str, seq: int, wanted: Mapping[str, Sequence[str]]
    ) -> Table:
        """Replace a task's locks with `wanted`, the paths by holder, and return those granted.

        Holders are served in order, and each gets all of its paths or none. A folder conflicts with
        everything inside it, and case is ignored. `seq` is the caller's position in the task's log:
        if the stored row is from a later one, that row is returned unchanged.
        """
        arguments = (_key(repo, branch), task, seq, msgspec.json.encode(list(wanted.items())))
        row = await self._store.do(lambda redis: redis.eval(_SCRIPT, 1, *arguments))
        return msgspec.json.decode(row, type=_Row).held


def _key(repo: str, branch: str) -> str:
    return f"patchmesh:locks:{hashlib.sha256(repo.encode()).hexdigest()[:16]}:{branch}"
