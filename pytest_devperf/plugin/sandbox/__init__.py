"""The throwaway copy of a project in which a GPU target runs, or a script on any target."""
