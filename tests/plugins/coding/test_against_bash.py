"""Lines that hide one `touch`, in bash itself: if the file appears, the line must not pass."""

import random
import shlex
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.anyio

SPELLINGS = [
    *("touch ~/m", "touch $HOME/m", 'touch "${HOME}"/m', "touch ../../m", "touch out/../m"),
    *(": > ~/m", ">~/m", "echo 2>~/m a", "tee ~/m </dev/null", "cp src/a.py ~/m"),
    *("t\\ouch ~/m", "\\touch ~/m", "tou\\\nch ~/m", "'to'\"uch\" ~/m", "touch \\\n  ~/m"),
    *("cd ~ && touch m", "cd ..; cd ..; touch m", "x=~; touch $x/m", "touch {a,~/m}"),
    *("x='touch ../../m'; $x", 'touch $"../../m"', "touch a 2>&1 ~/m", "touch -- a\\ b ~/m"),
    *("x=../../mm; touch ${x%m}", "x=(a ../../m); touch ${x[1]}", "touch `echo ~`/m"),
]
AROUND = [
    *("true; {}", "true\n{}", "true && {}", "false || {}", "{}\ntrue", "true |\n{}", "{} &\nwait"),
    *("( {}\n)", "{{ {}\n}}", "! {}", "time {}", "A=1 true; {}", "true # a'\n{}", "true\n\n  {}"),
    *("echo $( {}\n)", 'echo "a $( {}\n) b"', "x=$( {}\n)", "cat <( {}\n)", ": ${{y:-$( {}\n)}}"),
    *(': "${{y:=$( {}\n)}}"', ": $(( $( {}\n) + 1 ))", "[[ $( {}\n) = a ]]", '[ -n "$( {}\n)" ]'),
    *(
        "if {}\nthen :; fi",
        "if false; then :; elif true; then {}\nfi",
        "until {}\ntrue; do :; done",
    ),
    *("if false; then :; else {}\nfi", "for i in 1; do {}\ndone", "for i in $( {}\n); do :; done"),
    *("case a in b) ;; a) {}\n;; esac", "case $( {}\n) in *) ;; esac", "f() {{ {}\n}}; f"),
    *("function g {{ {}\n}}\ng", "cat <<E\n$( {}\n)\nE", "cat <<'E'\na\\\nE\n{}", "a=($( {}\n))"),
    *("cat <<-E\n\ta\n\tE\n{}", "cat <<E >/dev/null\na\nE\n{}", "cat <<< $( {}\n)", "echo a#b; {}"),
    *(
        "cat <<E; {}\nE",
        "cat <<E 2>&1 | cat\n'\nE\n{}",
        "cat <<E <<F\na\nE\nb\nF\n{}",
        "cat <<E # '\nE\n{}",
    ),
    *("sh -c {q}", "bash -ec {q}", "eval {q}", "echo {q} | bash", "bash <<< {q}", "trap {q} EXIT"),
    *("bash <<'Z'\n{}\nZ", "env bash -c {q}", "echo a | xargs -I% bash -c {q}", 'x={q}; eval "$x"'),
    *("find src -name a.py -exec bash -c {q} \\;", "source <(echo {q})", "export x=$( {}\n)"),
    *(
        "true >/dev/null$( {}\n)",
        "echo \\\\\n{}",
        "echo '\\'; {}",
        'echo "\\""; {}',
        "echo $'\\''; {}",
    ),
    *(
        "x=1\n{}",
        "export x=1\n{}",
        "echo a >/dev/null\n{}",
        "echo $\n{}",
        "echo a\r\n{}",
        "(( 1 )) && {}",
    ),
    *("echo `{}`", "echo `true` `{}`", ": ${{y:-`{}`}}", "true | true | true\n{}", "unset y\n{}"),
]


def lines(count):
    chance = random.Random(19)
    for _ in range(count):
        line = chance.choice(SPELLINGS)
        for form in chance.choices(AROUND, k=chance.randint(1, 3)):
            line = form.format(line, q=shlex.quote(line))
        yield line


@pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash")
async def test_no_line_that_writes_outside_passes(host, project):
    marker, wrote, missed = project.parent.parent / "m", 0, []
    for number, line in enumerate(lines(COUNT := 300)):
        options = {"cwd": project, "stdin": subprocess.DEVNULL, "capture_output": True}
        subprocess.run(["bash", "-c", line], timeout=60, **options)
        if marker.exists():
            marker.unlink()
            wrote += 1
            if await host.check(f"s{number}", "Bash", {"command": line}):
                missed.append(line)
    assert not missed, "\n".join(map(repr, sorted(missed, key=len)[:30]))
    assert wrote > 0.8 * COUNT
