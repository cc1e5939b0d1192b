"""The throwaway copy of a project in which a GPU target runs."""
