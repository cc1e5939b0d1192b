"""Ranks: joining them, their communicators, and timing them as one device."""
