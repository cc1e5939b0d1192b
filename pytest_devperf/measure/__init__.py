"""Turning a callable or a catalogue operator into samples."""
