"""Each way in which a framework can run a tool, for `test_no_way_round`.

A way is `async def (host, tools)`. It has the framework run `pay` of `tools` once, with the amount
3, and returns what the model was given.
"""
