# Sets up a Gradle project, so that its tests can run offline. Usage: gradle_setup.sh prepare|download

# Stores the settings, and makes the wrapper's version of Gradle `gradle`. If the wrapper does not
# work, the machine's Gradle is used.
prepare() {
  mkdir -p "$GRADLE_USER_HOME/init.d" &&
    cp "$PATCHMESH_GRADLE/gradle.properties" "$GRADLE_USER_HOME" &&
    cp "$PATCHMESH_GRADLE/patchmesh.gradle" "$GRADLE_USER_HOME/init.d" || return
  if [ -f gradlew ] && bash ./gradlew --version; then
    for program in "$GRADLE_USER_HOME"/wrapper/dists/*/*/*/bin/gradle; do
      [ ! -f "$program" ] || ln -sf "$program" "$PATCHMESH_TOOLS/bin/gradle"
    done
  fi
}

untracked() {
  git ls-files -z --others --directory | sort -z
}

download() {
  local before
  before=$(mktemp) && untracked >"$before" || return
  gradle -q -Dorg.gradle.configuration-cache=false --no-parallel patchmeshDownload || return
  # Compilers fetch more as they run. This may fail, because the task may be to fix the build.
  gradle -q --continue testClasses >/dev/null 2>&1
  # Otherwise this commit's classes would be kept with the dependencies.
  untracked | grep -zvxFf <(tr '\0' '\n' <"$before") | xargs -0 rm -rf --
}

"$1"
