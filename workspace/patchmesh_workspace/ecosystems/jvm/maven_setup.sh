# Sets up a Maven project, so that its tests can run offline. Usage: maven_setup.sh prepare|download

tools=$PATCHMESH_TOOLS/maven
newer_maven=3.9.11
packaging='package -Dmaven.javadoc.skip=true'
unresolved='Could not resolve dependencies|could not be resolved|Could not (transfer|find) artifact'
# The class file of `public abstract class PatchmeshSetup {}`.
empty_class='\312\376\272\276\0\0\0\62\0\5\7\0\2\1\0\16PatchmeshSetup'
empty_class+='\7\0\4\1\0\20java/lang/Object\4\41\0\1\0\3\0\0\0\0\0\0\0\0'
export MAVEN_OPTS="$MAVEN_OPTS -XX:TieredStopAtLevel=1 -Xss32m"

# Stores the offline settings, and makes the wrapper's version of Maven `mvn`. If the wrapper does
# not work, the machine's Maven is used.
prepare() {
  mkdir -p "$tools/.m2" && cp "$PATCHMESH_MAVEN/offline.xml" "$tools/.m2/settings.xml" || return
  if [ -f mvnw ] && home=$(sh ./mvnw -B -v | sed -n 's/^Maven home: //p') && [ -n "$home" ]; then
    use_maven "$home"
  fi
}

use_maven() {
  ln -sf "$1/bin/mvn" "$PATCHMESH_TOOLS/bin/mvn" && hash -r
}

install_newer_maven() {
  (cd "$tools" && mvn -B -q dependency:copy -DoutputDirectory=. \
    -Dartifact=org.apache.maven:apache-maven:$newer_maven:tar.gz:bin &&
    tar -xzf apache-maven-$newer_maven-bin.tar.gz) && use_maven "$tools/apache-maven-$newer_maven"
}

# Plugins download much of what they need only as they run, which `dependency:go-offline` misses.
# So this runs the real build, on one empty test class per module: without a class, Surefire would
# not fetch its provider.
build() {
  local pom code targets=()
  while IFS= read -rd '' pom; do
    targets+=("./${pom%pom.xml}target")
  done < <(git ls-files -z -- ':(glob)**/pom.xml')
  for target in "${targets[@]}"; do
    mkdir -p "$target/test-classes"
    printf "$empty_class" >"$target/test-classes/PatchmeshSetup.class"
  done
  # Each goal is a build of its own, so `test` is not given beside `package`.
  [ "$1" = package ] || set -- test "$@"
  mvn -B --fail-never -Dtest=PatchmeshSetup -Dsurefire.failIfNoSpecifiedTests=false \
    -DfailIfNoTests=false -Dmaven.compiler.failOnError=false "$@" >"$log" 2>&1
  code=$?
  git --literal-pathspecs clean -fdxq -- "${targets[@]:-target}"
  return $code
}

# A module may need another's jar, which the `test` phase does not make. If building up to `package`
# gives fewer errors, `mvn test` is made to do that. Otherwise the earlier log is kept.
try_packaging() {
  local before=$log real launcher=$PATCHMESH_TOOLS/bin/mvn
  log=$(mktemp)
  if ! build $packaging "$@" || [ "$(errors "$log")" -ge "$(errors "$before")" ]; then
    log=$before
    return
  fi
  real=$(readlink "$launcher" || command -v mvn)
  rm -f "$launcher"
  cat >"$launcher" <<EOS
#!/usr/bin/env bash
words=()
for word; do [ "\$word" = test ] && words+=($packaging) || words+=("\$word"); done
exec $(printf %q "$real") "\${words[@]}"
EOS
  chmod +x "$launcher"
}

errors() {
  grep -ac '^.ERROR. .' "$1"
}

# Only a failed download fails the setup, because the task may be to fix any other failure.
download() {
  log=$(mktemp)
  build; code=$?
  if grep -qE 'requires Maven version|Detected Maven Version' "$log" && install_newer_maven; then
    build; code=$?
  fi
  # A style check that fails keeps the later plugins from running.
  if grep -q '^.ERROR. Failed to execute goal' "$log"; then
    skip=$PATCHMESH_MAVEN_SKIP
    build $skip; code=$?
  fi
  if [ "$(errors "$log")" != 0 ] && grep -q '<module>' pom.xml; then
    try_packaging $skip
  fi
  if [ $code != 0 ] || grep -qE "^.ERROR.*($unresolved)" "$log"; then
    grep -aE '^.(ERROR|FATAL). .' "$log" || tail -n 30 "$log"
    return 1
  fi
}

"$1"
