"""Every tuned constant behind a verdict or a race, with its reason.

Losses and standard deviations (SD) are logarithms of time ratios, so 0.05 is about 5%. The
values were chosen on `make accuracy`, whose `--replay` shows what another value would do.
"""

# The decision
TOLERANCE_PCT = 10.0  # a shared machine supports this with stored baselines
PAIRED_TOLERANCE_PCT = 5.0  # pairs cancel most noise, so they allow less
FALSE_ALARM_RATE = 0.01  # of whole runs of unchanged code; Bonferroni divides it among the cases
MIN_CASES = 10  # a smaller run gets this one's caution, since small runs are repeated most often
PASS_Z = 2.0  # a wrong pass is retried by the next run, so it needs less certainty than a failure
RULED_OUT = 3.0  # times the threshold: a case passes only if so large a loss is ruled out
GAIN_Z = 3.0  # a gain that is stored by chance would make later runs fail
PAIRED_PASS_Z = 1.5  # a pair's SD is assumed and not measured, so it needs a wider margin
CLEAR_PASS_Z = 0.5  # with this margin, more samples seldom change a pass
CLEAR_FAIL_Z = 1.0  # and with this one, a failure
CLEARLY_RULED_OUT = 2.2  # times the threshold: with less margin, a case gets more evidence
DISTURBED_SD = 0.03  # a correction less certain than this uses up a third of the tolerance

# How many processes confirm a loss
PROCESSES = 7  # plus log10(cases); with more, the baseline's own error would dominate
PAIRS = 7  # plus log10(cases); pairs share no error, so each further one helps
TIGHTEST_TOLERANCE_PCT = 2.0  # pairs grow as the tolerance shrinks, up to here, to bound the wait
WITNESSES = 2  # must each see the loss, as one process may be an outlier
PAIRED_WITNESSES = 3  # a pair has two processes that may be outliers
WITNESSES_PER_DISSENTER = 2  # a process that sees no loss is strong evidence against it
GROSS_LOSS = 3.0  # times the critical loss; two processes don't agree on that by chance
SUSPECT_LOSS = 1.25  # times the threshold; worth waiting for a disturbed machine to calm down
FUTILITY_Z = 1.0  # stop if a loss this much higher would not fail either
PAIRED_FUTILITY_Z = 2.0  # a pair's SD is assumed, so it needs a wider margin
BEST_OF_PROCESSES = 3  # for figures without a noise model, and for a case that stays unclear

# How long one process or pair samples
FIRST_LOOK = 4  # blocks or rounds: the fewest that show their own scatter
BASELINE_BLOCKS = 6  # from four processes, enough to fit the weights of eight probes
SLOW_CASE_SECONDS = 1.0  # long samples are steady, so fewer will do
SLOW_PAIR_SECONDS = 0.25  # likewise, for each side of a pair
USEFUL_SECONDS = 0.25  # after this the process's own offset dominates
USEFUL_ROUNDS = 16  # likewise, for a pair
SECONDS_TO_SAVE_A_START = 0.4  # about what a fork takes to collect
ROUNDS_TO_SAVE_A_START = 16  # likewise, for a pair
DISTURBED_WAIT = 0.1  # of max_time; disturbances last about a second
SUSPECT_WAIT = 0.2  # of max_time, where a failure is at stake

# The probe model
WEIGHT_SD = 0.4  # the prior: each weight is from 0 to 1
WEIGHT_SUM_SD = 0.25  # and their sum is about 1
MIN_FIT_BLOCKS = 4  # fewer blocks show no SD
ASSUMED_BLOCK_SD = 0.025  # a usual one, which stands in for it then
FIT_STEPS = 5  # of reweighting
LENIENT_STEPS = 2  # the first steps use the plain SD, to keep a rare state in the fit
CAUCHY_SCALE = 2.0  # a block this many SDs from the median gets half the weight
AUTOCORRELATION = 2.0  # inflates a block's SD, since neighbouring blocks are not independent
MIN_BLOCK_SD = 3e-4  # identical blocks would otherwise get infinite weight
BLOCK_CLIP = 2.0  # in SDs; one interrupted block must not move its process's mean
STATE_PENALTY = 4.0  # a correction's errors don't average out, so its variance counts extra
NONLINEARITY = 0.15  # the share of a correction by which a straight line may be wrong

# The spread between processes
MIN_PROCESS_SD = 0.012  # that of the steadiest kernels
MIN_LAUNCH_SD = 0.05  # that of the steadiest launches of ranks
PRIOR_DF = 3  # the prior SD counts as this many values, since five can agree by chance
BASELINE_EXTRA_DF = 2  # a stored SD rests on its processes and on that prior
PRIOR_SD_SHARE = 0.8  # of the SD that today's blocks suggest; the stored SD is the better guide
OUTLIER_VALUES = 4  # among fewer values, no outlier can be told
OUTLIER_CLIP = 2.5  # in SDs; the largest deviation is winsorized to this
LAUNCH_DRIFT_SD = 0.07  # launches of ranks close in time share a drift that the probes miss
REFERENCE_DRIFT_SD = 0.02  # what a reference collective leaves of that
MAX_SPREAD = 0.25  # up to this SD, a doubled time still fails in a run of 1,000 cases
MAX_LAUNCH_SPREAD = 0.5  # ranks often differ by 25%; a tripled time still fails among 10 cases
MAX_SPREAD_PER_THRESHOLD = 0.4  # keeps that margin where the tolerance itself is very wide

# Pairs of processes
PAIR_OFFSET_SD = 0.01  # from where each process's code and memory happen to lie
SHORT_CALL_SECONDS = 20e-6  # below this, a call is mostly the interpreter's work
SHORT_CALL_OFFSET_SD = 0.02  # which feels the layout most
OFFSET_PER_RATIO_SD = 0.15  # noisy kernels also have larger offsets
LAUNCH_GAP_SECONDS = 0.12e-6  # on a GPU, the gap between two kernels differs by process
MAX_LAUNCH_OFFSET_SD = 0.06  # launches are counted as operators, and views launch nothing
MIN_RATIOS = 20  # the SD of fewer ratios may come out low by chance
ASSUMED_RATIO_SD = 0.05  # so it is taken as at least this
SMALL_SAMPLE_RATIOS = 10  # inflates a pair's variance by 1 + 10/n, for the same reason
PAIR_INEFFICIENCY = 1.6  # a median is less efficient than a mean, and two ratios share each turn
PRECISE_PAIR = 0.5  # with sampling noise below this share of the offset, more turns gain little

# Checks beside the time
FLOOR_Z = 3.0  # a speed-up nearer its floor than this gets more processes
FLOOR_PROCESSES = 5  # an odd number, since their median decides
OVERLAP_Z = 2.0  # a speedup varies between processes about as much as the time does
PAIRED_OVERLAP_TOLERANCE = 2.0  # times the tolerance, since the serial runs don't take turns
MEMORY_TOLERANCE_PCT = 10.0  # as for the time
MEMORY_SLACK_BYTES = 1024  # temporary scalars differ from call to call
SMALL_PEAK_BYTES = 16 << 10  # the slack unless a tolerance is given: no one minds such growth
HEAP_SLACK_BYTES = 64 << 10  # Python's free lists and caches move its peak by some KiB
HOST_TIME_THRESHOLD = 0.223  # 25%: no probe corrects the host's times
HOST_TIME_Z = 3.0  # in SDs between processes

# Costs that come once in many calls
LONGEST_PERIOD = 100  # in calls; every call with state pays for so many
LEAST_LAPS = 3  # interruptions seldom hit one place in three laps
RAREST_PERIOD = 500  # looked for only where calls are quick
RARE_LOOK_SECONDS = 0.1  # every call with state, or that reads a clock, pays this for its look
SPIKE = 1.3  # copies of the inputs differ in speed by up to a fifth
RARE_SHARE = 0.04  # of the time; a smaller cost can't decide a verdict
LEVEL_REACH = 8  # batches on each side that show the machine's speed
LONGER_PERIOD_GAIN = 1.1  # fewer laps let more noise through
CHANCE_FIT = 0.02  # a period that interruptions would fit more often than this is no proof
IRREGULAR_SPIKE = 4.0  # times a call; without a period, more proof is needed
ALIKE_SPIKES = 1.5  # one cost has one size, and interruptions have any
LEAST_EVENTS = 4  # fewer could be alike by chance
RARE_COST_SD = 0.12  # of such a cost: it follows the machine in another way than the call does
SETTLED_SD = 0.04  # of a later path's time over the first's, which rests on a few batches
RARE_CHANGE_Z = 2.0  # within this, a change in the mean is left to the `time` check
GROSS_RARE_COST = 0.4  # no interruption repeats in step at this size, so two processes will do

# Where the extra time went
PLACE_Z = 3.0  # there are many parts, so some move by chance
PLACE_SD = 0.04  # between processes, a part moves by this much against the rest
LEAST_BLAME = 0.12  # of the extra time; smaller parts would bury the cause

# Steps and drift over many runs
LEAST_CHANGE = 0.05  # runs on different days differ by a few percent, whatever the probes say
MIN_RUN_SD = 0.012  # as MIN_PROCESS_SD
WANDER_SD = 0.008  # of what neighbouring runs have in common
SPIKE_CLIP = 1.5  # in SDs from the median of three runs, since one disturbed run is no step

# Updates
LEAST_RECORDINGS = 4  # fewer processes show no outlier
MOST_RECORDINGS = 10  # more gain little
BASELINE_ERROR = 1 / 7  # of the threshold; then it adds little to a gating run's own error
RENEWAL_GAIN = 0.5  # of the threshold; storing smaller gains would make every update a diff
RENEWAL_LOSS_Z = 2.0  # a loss within this many standard errors is noise, and is not stored
SAME_PEAK = 0.3  # measurements of one machine's peak bandwidth differ by up to this

# Tuning races
RACE_Z = 3.5  # high, because there are many candidates and a look after every round
RACE_MIN_SD = 0.01  # a few turns can agree by chance
RACE_TIE = 0.01  # a smaller gap is not worth more turns
RACE_TIE_RANGE = 0.03  # once it is known this closely
RACE_INCUMBENT_GAP = 0.04  # the same kernel differs by this much from one process to the next
