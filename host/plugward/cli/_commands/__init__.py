"""One module for each top-level command, named after it. Each has a `register(app)`.

Only the module that is needed gets imported, which keeps the start quick.
"""
