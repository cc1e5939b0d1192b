"""Every tuned constant behind a verdict or a race, with its reason.

Slowdowns and standard deviations (SD) are logarithms of time ratios, so 0.05 is about 5%. The
values were chosen on `make accuracy`, whose `--replay` shows what another value would do.
"""

# The decision
FALSE_ALARM_RATE = 0.01  # of whole runs of unchanged code; Bonferroni divides it among the cases
MIN_CASES = 10  # a smaller run gets this one's caution, since small runs are repeated most often
RULED_OUT = 3.0  # times the threshold: a case passes only if so large a slowdown is ruled out
PASS_Z = 1.645  # 95%: the next run retries a wrong pass, so it needs less certainty than a failure
CLEAR_Z = 3.0  # for a metric that has a standard error, and no sequential test of its own
MOST_PROCESSES = 10  # with more, what a whole run shares would dominate
TIGHTEST_TOLERANCE_PCT = 2.0  # pairs grow as the tolerance shrinks, up to here, to bound the wait
AGREEING_PROCESSES = 2  # must each see a failure, as one process may be an outlier
MEDIAN_PROCESSES = (
    3  # for a metric without a noise model: the fewest whose median ignores one outlier
)

# When a stored baseline asks the old code
SUSPICIOUS = 0.25  # of the threshold: a false suspicion costs only a pair of processes
FAR_SLOWER = 1.5  # times the stored time; the probes leave less than this of a machine's state

# The spread between processes
USUAL_SD = 0.015  # that of a steady kernel, from where its code and memory happen to lie
USUAL_LAUNCH_SD = 0.05  # that of steady launches of ranks, or of many short kernels on a GPU
MAX_RUN_SD = 0.05  # runs can differ as much as their processes do, but seldom by more than this
GUESS_DF = 3  # a guess at an SD counts as so many values, since a few can agree by chance
POOLED_DF = 6  # and one that a whole suite shows as so many, since its cases differ
MAX_SPREAD = 0.25  # up to this SD, a doubled time still fails
OFFSET_PER_RATIO_SD = 0.15  # of a pair's offset, for each unit of noise between its turns
LAUNCH_GAP_SECONDS = 0.12e-6  # on a GPU, the gap between two kernels differs so by process

# How long one process or pair samples
BLOCKS = 4  # or rounds: the fewest that show their own scatter, on two cores alike
SLOW_CASE_SECONDS = 1.0  # long samples are steady, so fewer will do
PAIR_SECONDS = 0.2  # for each side; after this the pair's own offset dominates

# The probe model
WEIGHT_SD = 0.4  # the prior: each weight is from 0 to 1
WEIGHT_SUM_SD = 0.25  # and their sum is about 1
FIT_STEPS = 5  # of reweighting, after which the weights hardly move
CAUCHY_SCALE = 2.0  # a block this many SDs from the median gets half the weight
AUTOCORRELATION = 2.0  # inflates a block's SD, since neighbouring blocks are not independent
MIN_BLOCK_SD = 3e-4  # identical blocks would otherwise get infinite weight
NONLINEARITY = 0.15  # the share of a correction by which a straight line may be wrong

# Checks beside the time
MEMORY_SLACK_BYTES = 1024  # temporary scalars differ from call to call
SMALL_PEAK_BYTES = 16 << 10  # the slack unless a tolerance is given: no one minds such growth
HEAP_SLACK_BYTES = 64 << 10  # Python's free lists and caches move its peak by some KiB
LEAST_LEAK_BYTES = 24  # one small object for each call
HOST_TIME_THRESHOLD = 0.223  # 25%: no probe corrects the host's times

# Costs that come once in many calls
LONGEST_PERIOD = 100  # in calls; every call with state pays for so many
RAREST_PERIOD = 2000  # looked for only where calls are quick
EXTENDED_RUN_CALLS = 256  # or a second, if that is more: changed code is worth a longer wait
EXTENDED_RUN_SECONDS = 1.0  # which also shows a cost that a timer sets off
RARE_COST_SECONDS = 0.1  # every call with state, or that reads a clock, runs for so long
SPIKE = 1.3  # copies of the inputs differ in speed by up to a fifth
GROSS_RATIO = 2.5  # of two times that must differ in their work; a busy neighbour can give 1.7
RARE_SHARE = 0.04  # of the time; a smaller cost can't decide a verdict
LEVEL_REACH = 8  # batches on each side that show the machine's speed
LONGER_PERIOD_GAIN = 1.1  # fewer laps let more noise through
CHANCE_FIT = 0.02  # a period that interruptions would fit more often than this is no proof
IRREGULAR_SPIKE = 4.0  # times a call; without a period, more proof is needed
ALIKE_SPIKES = 1.5  # one cost has one size, and interruptions have any
LEAST_EVENTS = 4  # fewer could be alike by chance
RARE_COST_SD = 0.12  # of such a cost: it follows the machine in another way than the call does

# Where the extra time went
SHARE_SD = 0.04  # between processes, one part or path of a call moves so much against the rest
LEAST_BLAME = 0.12  # of the extra time; smaller parts would bury the cause

# Steps and drift over many runs
LEAST_CHANGE = 0.05  # runs on different days differ by a few percent, whatever the probes say
MIN_RUN_SD = 0.012  # that of the steadiest kernels
WANDER_SD = 0.008  # of what neighbouring runs have in common
SPIKE_CLIP = 1.5  # in SDs from the median of three runs, since one disturbed run is no step

# Updates
SAME_PEAK = 0.3  # measurements of one machine's peak bandwidth differ by up to this

# Tuning races
RACE_Z = 3.5  # high, because there are many candidates and an analysis after every round
RACE_TIE = 0.01  # a smaller gap is not worth more turns, and a few turns can agree so by chance
RACE_TIE_RANGE = 0.03  # once it is known this closely
RACE_INCUMBENT_GAP = 0.04  # the same kernel differs by this much from one process to the next
