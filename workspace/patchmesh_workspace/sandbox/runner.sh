# Runs a step's commands, one at a time. In a sandbox it is process 1, which nothing inside can
# kill. Arguments: the folder with the output pipes, a mark for this runner's processes, their
# limit and, where no sandbox will end them, a descriptor that closes when the worker is gone.
pipes=$1 mark=$2 lifeline=$4
set -m

# Kills processes by the mark in their environment, which also finds daemons that left their group.
sweep() {
  for found in $(grep -lsF "PATCHMESH_COMMAND=$1" /proc/[0-9]*/environ); do
    found=${found#/proc/}
    kill -KILL "${found%/environ}"
  done
}
stop() {
  kill -KILL -- "-$job"
  sweep "$mark.$number."
}
finish() {
  for job in $groups; do kill -KILL -- "-$job"; done
  sweep "$mark."
}
trap stop USR1

if [ -n "$lifeline" ]; then
  trap finish EXIT
  trap 'finish; exit' TERM # SIGTERM could otherwise interrupt the EXIT trap
  { read -r -u "$lifeline"; kill -TERM $$; sweep "$mark."; } </dev/null >/dev/null 2>&1 &
else
  ulimit -u "$3" 2>/dev/null
fi
ulimit -c 0
exec 2>/dev/null
echo ready

while IFS= read -r -d '' number && IFS= read -r -d '' script; do
  if [ "$number" = settings ]; then
    eval "$script"
    echo "$?"
    continue
  fi
  # `set --` keeps the arguments safe from an exported variable of the same name.
  (
    set -- "$BASH" "$script"
    export "${exported[@]}" "PATCHMESH_COMMAND=$mark.$number."
    # Starting bash costs as much as a small command. A single line with no `$` behaves the same
    # in this subshell, so only other scripts get a new bash.
    [[ $2 == *[\$$'\n']* ]] && exec "$1" -c "$2" bash
    unset -f sweep stop finish
    BASH_ARGV0=bash
    set +m
    eval "$2"
  ) </dev/null >"$pipes/$number" 2>&1 &
  job=$!
  wait "$job"
  echo "$?"
  # A group's number can be reused once the group is empty, so only live ones are kept.
  live=
  for job in $groups $job; do kill -0 -- "-$job" && live="$live $job"; done
  groups=$live
done
