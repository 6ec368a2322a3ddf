"""The sandbox on macOS. It has no mounts and no network of its own, so it only forbids."""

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
    "/Library/Preferences/com.apple.dt.Xcode.plist",  # says that the licence was accepted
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
# pip and Go verify certificates through trustd. Apple's git starts through xcrun, which asks
# dirhelper for the user's temporary folder and keeps a cache there.
_FIXED = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata)
(allow ipc-posix-sem ipc-posix-shm ipc-sysv-shm)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.bsd.dirhelper"))
(allow file-read* file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/xcrun_db[^/]*$"))
(allow file-read* (literal "/"))
(allow file-write* (literal "/dev/null") (subpath "/dev/fd"))
"""


def seatbelt(
    readable: Iterable[Path],
    writable: Iterable[Path],
    pipes: Path,
    ports: Iterable[int],
    denied: Iterable[Path] = (),
) -> list[str]:
    """The command that confines a program. `denied` are files inside readable folders."""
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
    return ["/usr/bin/sandbox-exec", "-p", _FIXED + "\n".join(rules)]


def _quoted(path: Path) -> str:
    return json.dumps(str(path.resolve()), ensure_ascii=False)
