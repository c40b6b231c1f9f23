"""All the hosts on one store: seeing them, halting them and reloading them from one place."""
