# Git's LFS filter in a checkout. It only reads the mirror's store, and uses no network.
# $1 is smudge (pointer to content) or clean (content to pointer).
set -e
input=$(mktemp)
trap 'rm -f "$input"' EXIT
cat >"$input"
size=$(($(wc -c <"$input")))
oid=
if [ "$size" -lt 1024 ]; then
    oid=$(LC_ALL=C sed -n '1{/^version https:/!q;};s/^oid sha256:\([0-9a-f]\{64\}\)$/\1/p' "$input")
fi
stored=.git/lfs_objects/$(printf %s "$oid" | sed 's,^\(..\)\(..\),\1/\2/&,')
if [ "$1" = smudge ] && [ -f "$stored" ]; then
    cat "$stored"
elif [ "$1" = clean ] && [ -z "$oid" ] && [ "$size" -gt 0 ]; then
    sum=$(sha256sum <"$input" 2>/dev/null || shasum -a 256 <"$input")
    printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' "${sum%% *}" "$size"
else
    cat "$input"
fi
