"""The limits on input. Past one, input is refused unless its comment says otherwise. See docs/reference/limits.md."""

from stache_verify.kernel.language import limits as _language

MEBIBYTE = 2**20

TEXT_FILE_BYTES = 16 * MEBIBYTE  # domain, property and Python files
POLICY_BYTES = 1024 * MEBIBYTE  # a policy file, packed and unpacked
LOG_BYTES = 2048 * MEBIBYTE
CERTIFICATE_BYTES = 1024 * MEBIBYTE

FACTORS = 8192  # counting only factors with more than one value
VALUES_PER_FACTOR = 10_000_000
LISTED_VALUES = 100_000  # values of a factor that are written out one by one
ACTIONS = 30_000
OUTPUT_NAMES = 10_000  # the heads or the controls of one policy
SHORTHANDS = 1000
OBSERVATION_ENTRIES = 1_000_000  # of a vector or one-hot encoding
MAP_SQUARES = 16_384  # of a built-in's map
EPISODE_STEPS = 1_000_000_000  # an environment's time limit
NUMBER_DIGITS = _language.NUMBER_DIGITS
RANGE_DIGITS = 330  # digits in the low or high limit of a factor without a step; enough to write any float64

EXPRESSION_CHARACTERS = _language.EXPRESSION_CHARACTERS
LINEAR_CASES = _language.LINEAR_CASES
BOUNDED_TERMS = 2048  # terms in the expressions that compute an observation; past it, the policy is only queried
# Weights of a network's convolutions, scalings and copies, written out as matrices; past it, it is only queried.
WRITTEN_OUT_WEIGHTS = 1 << 25
BOUNDED_STEPS = 1024  # a network's non-affine steps (bounds take quadratic time in them); past it, only queried
OBSERVATION_AXES = 8

PLANT_NAMES = 1000  # names in a plant's `let` table, and likewise in its `disturbance` table
PLANT_TERMS = 10_000  # terms in a plant's equations, and likewise in a condition on its runs
WITNESS_STEPS = 100_000  # of a plant's run that is simulated, or given as a witness

VNNLIB_INPUTS = 50_000  # counting those that the file fixes to one value
VNNLIB_NESTING = 40
VNNLIB_DIGITS = 20_000  # digits in one number, and also the largest size of its exponent
VNNLIB_WORDS = 1_000_000  # tokens, counting opening brackets
VNNLIB_TOTAL_DIGITS = 10_000_000  # summed over every number in the file and every intermediate sum or product

PROPERTIES = 10_000  # in one file
PROPERTY_STEPS = 10**18  # the largest value of a property's `within` or `noise`
REACHABLE_STATES = 50_000_000  # past it, a property is unknown
QUERIED_FOR_A_SET = 30_000_000  # states queried for one set of factors; past it, `why` leaves the set undecided

EPISODES = 1_000_000
CERTIFIED_READINGS = 10_000_000  # values of a log that a certificate lists
AUDITED_PRODUCT = 1 << 27  # states, valid or not, that an audit holds as one array
AUDITED_SPARSE = 5_000_000  # valid states that an audit lists, in a space larger than that
WORKERS = 1024

MODEL_PAIRS = 1 << 25  # state-action pairs in the transition model of an attribution
RETRAIN_PAIRS = 1 << 17
EXACT_PLAYERS = 20
SAMPLED_ORDERS = 10_000
BACKGROUND_STATES = 1_000_000
