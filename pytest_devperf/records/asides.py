"""Notes on how a case was measured, which ask nothing of the reader. Only -v shows them."""

NO_BYTES = "gated on speed: no bytes were found; state read_bytes= and write_bytes="
WARM = "measured warm: its tensors can't be rotated, and are too small for a flush"
OWN_THREADS = "measured with the threads that the test has set"
WITH_LAUNCHES = "timed with its launches: it waits for the device, or launches too much to queue"
MEASURED_AGAIN = "measured again, because its first spread was too wide"
ONLY_VIEWS = "it returns views of its inputs, so it moves none of the bytes in its row"
CHEAP_WRITES = (
    "utilization is over 100% with a cold cache. Writes in place, or to memory that stays cached, "
    "cost less than those of the peak do"
)
ALL = NO_BYTES, WARM, OWN_THREADS, WITH_LAUNCHES, MEASURED_AGAIN, ONLY_VIEWS, CHEAP_WRITES
