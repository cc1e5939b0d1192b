"""The statistics behind a verdict, as pure functions. docs/verdicts.md has the model."""
