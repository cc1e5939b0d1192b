"""The controller's handles on its child processes, and the messages that they exchange."""
