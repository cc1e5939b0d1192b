"""Child processes that run one test on request: second opinions, paired sides and ranks."""
