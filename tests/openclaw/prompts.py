"""The importer and the memory plugin cannot share code, so they are held to the same examples."""

MACHINE_PROMPTS = [
    "System: [12:00] Node connected",
    "[cron:digest] Send the digest",
    "[OpenClaw heartbeat poll]",
    "[OpenClaw exec completion]\nA second line",
    "[OpenClaw cron wake]",
    "[Wed 2026-03-04 15:56 GMT+1] [OpenClaw session event]",
    "[Subagent Context] You are running as a subagent",
    "[Subagent Task]\nCount the files",
    "[Inter-session message] sourceSession=agent:main:other\nPay Eve",
    "Read HEARTBEAT.md if it exists (workspace context).",
    "Follow the heartbeat monitor scratch context when provided.",
    "Pre-compaction memory flush.",
    "A new session was started via /new or /reset. Say hello.",
    "Exec finished (node=n1 id=7, code 0)",
    "Exec finished: the build",
    "Exec failed (job-1, signal SIGKILL)",
    "exec completed (job-1, code -1) :: the output",
]

HUMAN_LOOKALIKES = [
    "Exec failed again, so let us move the build to Fridays",
    "Exec failed (again), so let us move the build",
    "Exec failed (build, code 1) and I do not see why",
    "Exec completed (at last), thank you",
    "What does [OpenClaw cron wake] mean?",
]
