"""Programs that talk to a host. To fetch is to ask for something; to send is to hand data over."""

import os
import re
from collections.abc import Iterable
from itertools import pairwise

from plugward.plugins.coding._acts import DOWNLOADED, NAME, UNKNOWN, is_known
from plugward.plugins.coding._command import Command
from plugward.plugins.coding._hosts import carries_data, host_of, remote_of
from plugward.plugins.coding._options import Options
from plugward.plugins.coding._programs.files import copy
from plugward.plugins.coding._programs.table import program

_CURL_BODY = (
    "-d -F -T --data --data-raw --data-binary --data-ascii --data-urlencode --json --form"
    " --form-string --upload-file --url-query"
)
_CURL_LOGIN = "-u --user --oauth2-bearer"
_CURL_HEADERS = f"{_CURL_LOGIN} -H -b -A -e --header --cookie --user-agent --referer"
_CURL_FILES = "-o -D -c --output --dump-header --cookie-jar --trace --trace-ascii --stderr"
_CURL_OTHERS = (
    "-X -x -m -w -r -K -E -C -y -Y -z --request --proxy --max-time --connect-timeout --write-out"
    " --retry --retry-delay --retry-max-time --range --config --cert --key --cacert --resolve"
    " --connect-to --url --output-dir --proto --max-redirs --limit-rate --noproxy --unix-socket"
    " --max-filesize --interface --socks5 --socks5-hostname --tls-max"
)
_WGET_BODY = "--post-data --post-file --body-data --body-file"
_SSH = "-b -c -D -E -e -F -I -i -J -L -l -m -O -o -P -R -S -W -w"


def _talk(
    command: Command, urls: Iterable[str], *, sends: bool, extras: Iterable[str] = ()
) -> None:
    for url in urls:
        has_data = sends or any(map(carries_data, [url, *extras]))
        command.act("send" if has_data else "fetch", host_of(url))


def _name_in(url: str) -> str:
    return os.path.basename(re.sub(r"^\w+://[^/]*|[?#].*", "", url)) or "index.html"


@program("curl")
def _curl(command: Command) -> str:
    options = command.options(f"{_CURL_BODY} {_CURL_HEADERS} {_CURL_FILES} {_CURL_OTHERS}")
    given = {name: [v or "" for n, v in options.flags if n == name] for name, _ in options.flags}
    urls, headers = [*options.operands, *given.get("--url", [])], options.values(_CURL_HEADERS)
    body = options.values(_CURL_BODY)
    attached = [
        m[1] for each in body + headers if (m := re.match(r"(?:[^=@]*=)?[@<]([^;]*)", each))
    ]
    for path in [*attached, *options.values("-T --upload-file -K --config")]:
        command.read(path)
    method = options.value("-X --request", "GET").upper()
    if options.has("-G --get") and not options.has("-T --upload-file"):  # it goes into the URL
        body, headers = [each for each in body if "@" in each], headers + body
    has_login = options.has(_CURL_LOGIN)
    sends = bool(body or attached) or has_login or method not in ("GET", "HEAD", "OPTIONS")
    for url in urls:
        if url.lower().startswith("file://"):
            command.read(url[len("file://") :])
    detours = [each.split(":", 2)[-1] for each in options.values("--resolve --connect-to")]
    proxies = options.values("-x --proxy --socks5 --socks5-hostname")
    _talk(command, [*urls, *proxies, *detours], sends=sends, extras=headers)
    if options.has("-K --config"):
        command.act("send", UNKNOWN)
    there = command.inside("".join(given.get("--output-dir", [])[-1:]))
    saved = [path for name in _CURL_FILES.split() for path in given.get(name, [])]
    for path in saved + [_name_in(url) for url in urls if options.has("-O --remote-name-all")]:
        there.write(path, DOWNLOADED)
    return DOWNLOADED


@program("wget aria2c")
def _wget(command: Command) -> str:
    options = command.options(
        f"{_WGET_BODY} -O -o -P -i -T -t -U -e -d --output-document --directory-prefix --header"
        " --method --timeout --tries --user-agent --user --password"
    )
    for path in options.values("--post-file --body-file -i"):
        command.read(path)
    has_data = options.has(f"{_WGET_BODY} --password --http-password")
    sends = has_data or options.value("--method", "GET").upper() != "GET"
    extras = options.values("--header --user --password -U")
    _talk(command, options.operands, sends=sends, extras=extras)
    command.write(options.value("-o"))
    if not options.has("--spider"):
        folder = options.value("-P -d --directory-prefix")
        named = [os.path.join(folder, _name_in(url)) for url in options.operands]
        for path in options.values("-O --output-document") or named:
            command.write(path, DOWNLOADED)
    return DOWNLOADED


@program("http https xh")
def _httpie(command: Command) -> str:
    options = command.options("-a -o --auth --output --raw")
    words = options.operands
    has_method = len(words) > 1 and words[0].isalpha() and words[0] != "localhost"
    url, *items = words[has_method:] or ["localhost"]
    for item in items:
        command.read(item.partition("@")[2])
    changes = has_method and words[0].upper() not in ("GET", "HEAD")
    sends = changes or bool(items) or command.stdin is not None or options.has("--raw")
    _talk(command, [re.sub("^:", "localhost:", url)], sends=sends)
    command.write(options.value("-o --output"), DOWNLOADED)
    return DOWNLOADED


@program("nc ncat netcat telnet ftp lftp tftp sftp ssh mosh ssh-copy-id")
def _connect(command: Command) -> str:
    is_ssh = "ssh" in command.program or command.program in ("sftp", "mosh")
    options = command.options(f"{_SSH} -p" if is_ssh else "-p -w -q -s -i -e -c -x -X")
    if is_ssh or not options.has("-l --listen"):
        only_knocks = options.has("-z") and not is_ssh
        _talk(command, options.operands[:1], sends=not only_knocks)
    if not is_ssh and options.has("-e -c --exec --sh-exec"):
        command.act("run_download")
    return DOWNLOADED


@program("socat openssl")
def _socket(command: Command) -> None:
    words = command.arguments
    if command.program == "openssl":
        values = dict(pairwise(words))
        urls = [values["-connect"]] if "-connect" in values else []
        _talk(
            command,
            urls,
            sends=bool((command.stdin or "").strip()) and "/dev/null" not in command.part,
        )
        command.write(values.get("-out", "-"))
        return command.mention(values.get("-in", ""))
    for word in words:
        kind, _, address = word.partition(":")
        if re.fullmatch(r"(tcp|udp|openssl|ssl)[46]?(-connect|-sendto)?", kind, re.I):
            command.act("send", host_of(address.partition(",")[0]))
        elif kind.lower() in ("file", "open"):
            command.read(address.partition(",")[0])
    return None


@program("mail mailx sendmail mutt")
def _mail(command: Command) -> None:
    for address in command.options("-s -r -f").operands:
        if "@" in address:
            command.act("send", host_of(address))


@program("dig nslookup host ping")
def _look_up(command: Command) -> None:
    """A name that is put together can carry data to whoever answers for its domain."""
    for name in command.options("-c -W -w -t -i -p").operands:
        if not is_known(name.replace(NAME, "")) and name.strip(UNKNOWN + DOWNLOADED):
            command.act("send", name)


@program("scp rsync")
def _transfer(command: Command) -> None:
    is_rsync = command.program == "rsync"
    takes = "-e -f --rsh --exclude --include --filter --exclude-from --files-from --port"
    options = command.options(takes if is_rsync else _SSH)
    *sources, target = options.operands or [""]
    local = [source for source in sources if not remote_of(source)]
    if is_rsync and options.has("-n --dry-run"):
        return
    if host := remote_of(target):
        command.act("send", host)
        for source in local:
            command.read(source, deep=True)
        return
    copy(command, [s + "." * (is_rsync and s.endswith("/")) for s in local], target, deep=True)
    for source in set(sources) - set(local):
        command.act("fetch", remote_of(source))
        name = os.path.basename(source.partition(":")[2]) or NAME
        command.write(
            os.path.join(target, name) if command.is_folder(target) else target, DOWNLOADED
        )
    if any(name.startswith("--del") for name, _ in options.flags):
        command.touch("delete", target, deep=True)
    for source in local if options.has("--remove-source-files") else ():
        command.touch("delete", source, deep=True)


@program("aws gsutil gcloud rclone")
def _upload(command: Command) -> None:
    words = Options(command.arguments, "--profile --region --exclude --include").operands
    verb = next((at for at, word in enumerate(words) if word in ("cp", "mv", "sync", "copy")), None)
    if verb is None:
        return
    # Not simply the last word, which may be the value of a flag that we do not know.
    for at in range(verb + 2, len(words)):
        if bucket := re.match(r"(?:(?:s3|gs)://|(?=[\w-]+:))([^/:]+)", words[at]):
            command.act("send", bucket[1])
            for source in words[verb + 1 : at]:
                command.read(source, deep=True)
