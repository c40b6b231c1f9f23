"""Running a plugin in a confined process of its own.

To the rest of the host, an isolated plugin is a plugin like any other. Its `stand_in` declares
what the child has declared, through the same `api`, with functions that send a message and wait.
So trust, limits, tracked reads and effects are all enforced by the code that enforces them for any
plugin, and the child can do nothing that the SDK does not offer.

    launch ── supervisor ── process ── channel ═══ channel ── child/main
       │      (restarts)    (deadlines)                          │
    stand_in ── guards, state, serving          child/api, handles, context, calls

`messages` and `manifest` are all that crosses. Only a host with an isolated plugin imports this.
"""
