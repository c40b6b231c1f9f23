"""`plugward hook`, made quick.

The `client` is what an agent starts. It imports next to nothing, hands the event to a `worker`
process, and prints the reply, or blocks the call if none comes in time. A plugin can hold the
interpreter's lock in a regular expression, crash, or exit with any status, and only another process
outlives all of those.

Most of a worker's time would go on imports. So a `server` does those once, and forks a worker for
each event. It never reads a user's config or store. Without one, the client forks a worker.
"""
