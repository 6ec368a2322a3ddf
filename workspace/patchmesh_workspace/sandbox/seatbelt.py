"""The sandbox on macOS, which is a Seatbelt profile for `sandbox-exec`.

Unlike bubblewrap, Seatbelt has no mounts and no private network. It can only allow or deny access
to the host's own paths and ports.
"""

import json
from collections.abc import Iterable
from pathlib import Path

_SYSTEM = [
    "/usr",
    "/bin",
    "/sbin",
    "/System",
    "/Library/Developer",
    "/Library/Frameworks",
    "/Library/Apple",
    "/Library/Preferences/com.apple.dt.Xcode.plist",  # records the acceptance of the licence
    "/Applications/Xcode.app",
    "/opt/homebrew",
    "/private/etc/ssl",
    "/private/etc/hosts",
    "/private/etc/passwd",
    "/private/var/db/timezone",
    "/private/var/db/dyld",
    "/private/var/select",
    "/dev",
]
# Go and pip verify certificates through trustd. Apple's git starts through xcrun, which asks
# dirhelper for the user's temporary folder, and caches the paths of tools there in xcrun_db. That
# cache must stay read-only: the user's own `git` or `cc` would run whatever path it names.
_FIXED = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata)
(allow ipc-posix-sem ipc-posix-shm ipc-sysv-shm)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.bsd.dirhelper"))
(allow file-read* (regex #"^/private/var/folders/[^/]+/[^/]+/T/xcrun_db[^/]*$"))
(allow file-read* (literal "/"))
(allow file-write* (literal "/dev/null") (subpath "/dev/fd"))
"""
# Runs inside the sandbox. xcrun ignores TMPDIR, but the variable xcrun_db moves its cache.
_WITH_PRIVATE_XCRUN_CACHE = ("/bin/sh", "-c", 'export xcrun_db="$TMPDIR/xcrun_db"; exec "$@"', "sh")


def seatbelt(
    readable: Iterable[Path],
    writable: Iterable[Path],
    pipes: Path,
    ports: Iterable[int],
    denied: Iterable[Path] = (),
) -> list[str]:
    """Return the arguments to put before a command to confine it. TMPDIR must be in `writable`.

    `pipes` is the folder of the output pipes, and `denied` are files to hide inside readable
    folders.
    """
    rules = [
        f"(allow file-read* (subpath {_quoted(path)}))" for path in (*map(Path, _SYSTEM), *readable)
    ]
    rules.append(f"(allow file-read* file-write-data (subpath {_quoted(pipes)}))")
    for path in writable:
        rules.append(f"(allow file-read* file-write* network* (subpath {_quoted(path)}))")
    for port in ports:
        rules.append(f'(allow network-bind network-inbound (local ip "localhost:{port}"))')
        rules.append(f'(allow network-outbound (remote ip "localhost:{port}"))')
    # The last rule that matches decides.
    rules += [f"(deny file-read* (literal {_quoted(path)}))" for path in denied]
    return ["/usr/bin/sandbox-exec", "-p", _FIXED + "\n".join(rules), *_WITH_PRIVATE_XCRUN_CACHE]


def _quoted(path: Path) -> str:
    return json.dumps(str(path.resolve()), ensure_ascii=False)
