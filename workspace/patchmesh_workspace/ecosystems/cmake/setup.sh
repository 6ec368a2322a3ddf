# Configures a CMake project once, with the given options, and keeps what FetchContent downloads.

build=$(mktemp -d)
# Projects in different folders may use different versions of one dependency.
sources=$PATCHMESH_TOOLS/cmake/$(git rev-parse --show-prefix).fetched
real=$(type -aP cmake | grep -vxF -m 1 "$PATCHMESH_TOOLS/bin/cmake") ||
  { echo "cmake: command not found"; exit 127; }
environment='CMAKE_[A-Z_]*(COMPILER|PROGRAM)|or higher is required|Could (NOT|not) find'
environment+='|By not providing|required package|Failed to clone|download failed|step for .* failed'

if ! "$real" -S . -B "$build" "$@" >"$build.log" 2>&1; then
  # Any other error is one in the project's own files, which the checks report.
  if grep -A 4 '^CMake Error' "$build.log" | grep -qE "$environment"; then
    tail -n 40 "$build.log"
    exit 1
  fi
fi

for folder in "$build"/_deps/*-src; do
  [ -d "$folder" ] || exit 0
  name=$(basename "$folder" -src)
  mkdir -p "$sources" && mv "$folder" "$sources/$name" || exit
  printf 'set([[FETCHCONTENT_SOURCE_DIR_%s]] "${CMAKE_CURRENT_LIST_DIR}/%s" CACHE PATH "")\n' \
    "$(tr a-z A-Z <<<"$name")" "$name" >>"$sources/sources.cmake"
done

# CMake reads these locations from no environment variable, so a wrapper adds them.
cat >"$PATCHMESH_TOOLS/bin/cmake" <<'EOS'
#!/usr/bin/env bash
case $1 in
  --build | --install | --open | --workflow | --version | --help* | -E | -P) ;;
  *)
    # The project is the nearest one around the source folder, or else the working directory.
    source=.
    for argument; do
      [ ! -f "${argument#-S}/CMakeLists.txt" ] || source=${argument#-S}
    done
    folder=/$(git -C "$source" rev-parse --show-prefix 2>/dev/null)
    until list=${0%/*}/../cmake$folder.fetched/sources.cmake; [ -f "$list" -o "$folder" = / ]; do
      folder=${folder%/*/}/
    done
    [ ! -f "$list" ] || set -- -C "$list" "$@"
    ;;
esac
EOS
printf 'exec %q "$@"\n' "$real" >>"$PATCHMESH_TOOLS/bin/cmake"
chmod +x "$PATCHMESH_TOOLS/bin/cmake"
