"""The plugin's end. Nothing here protects the host, since the plugin can change any of it."""
