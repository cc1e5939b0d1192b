"""The instruments with which checks look at a case, beside timing it."""
